import { createHash } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { describe, expect, it } from 'vitest'
import { verifyInclusion } from '../../protocols/audit/merkle.ts'
import { fromHex, fromUtf8, toHex, toUtf8 } from '../../protocols/bytes.ts'
import { canonicalBytes } from '../../protocols/canonical.ts'
import { decodeSign1, encodeSign1 } from '../../protocols/crypto/cose.ts'
import { signingKey } from '../../protocols/crypto/keys.ts'
import * as native from '../../protocols/crypto/native.ts'
import * as portable from '../../protocols/crypto/portable.ts'
import { hasShared, sharedJson, sharedPath } from '../support/shared.ts'

describe.skipIf(!hasShared)('public vectors', () => {
  it('RFC 8785 gives the expected bytes', () => {
    const names = readdirSync(sharedPath('data/jcs/input'))
    expect(names).toHaveLength(6)
    for (const name of names) {
      const expected = readFileSync(sharedPath('data/jcs/output', name))
      expect(toHex(canonicalBytes(sharedJson('data/jcs/input', name))), name).toBe(toHex(expected))
    }
  })

  it.each([
    ['native', native],
    ['portable', portable],
  ])('%s BLAKE3 gives the expected hashes', (_, { blake3 }) => {
    const { cases } = sharedJson('data/blake3/test_vectors.json')
    expect(cases.length).toBeGreaterThan(30)
    for (const { input_len, hash } of cases) {
      const input = Uint8Array.from({ length: input_len }, (_, index) => index % 251)
      expect(toHex(blake3(input)), `${input_len} bytes`).toBe(hash.slice(0, 64))
    }
  })

  it('RFC 6962 inclusion proofs are accepted and refused as marked', () => {
    const sha256 = (...parts) => createHash('sha256').update(Buffer.concat(parts)).digest()
    const bytes = (text) => Buffer.from(text ?? '', 'base64')
    const folder = 'data/merkle-rfc6962/inclusion'
    const names = readdirSync(sharedPath(folder), { recursive: true }).filter((name) =>
      name.endsWith('.json'),
    )
    expect(names.length).toBeGreaterThan(90)
    for (const name of names) {
      const { leafIdx, treeSize, root, leafHash, proof, wantErr } = sharedJson(folder, name)
      const inclusion = {
        index: leafIdx,
        size: treeSize,
        root: bytes(root),
        leafHash: bytes(leafHash),
        proof: (proof ?? []).map(bytes),
      }
      expect(verifyInclusion(sha256, inclusion), name).toBe(!wantErr)
    }
  })

  it('COSE_Sign1 is written byte for byte, and read back', () => {
    const { input, output } = sharedJson('data/cose/eddsa-sig-01.json')
    const key = signingKey(fromHex(input.sign0.key.d_hex))
    const headers = new Map([
      [1, -8],
      [3, 0],
    ])
    const written = encodeSign1(key, toUtf8(input.plaintext), {
      headers,
      unprotected: new Map([[4, toUtf8('11')]]),
    })
    expect(toHex(written).toUpperCase()).toBe(output.cbor)

    const message = decodeSign1(fromHex(output.cbor))
    expect(fromUtf8(message.payload)).toBe(input.plaintext)
    expect(message.isSignedBy(`ed25519:${input.sign0.key.x_hex}`)).toBe(true)
    expect(decodeSign1(fromHex(output.cbor.replace('546869', '546868'))).isSignedBy(key.publicKey)).toBe(
      false,
    )
  })
})
