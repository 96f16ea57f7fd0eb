import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { blake3 } from '#primitives'
import { checkEpoch, digestEpoch, proveInEpoch, tileAround } from '../../protocols/audit/epoch.ts'
import {
  HEADER_BYTES,
  hashBody,
  hashHeader,
  hashRecordId,
  NO_HASH,
  packHeader,
} from '../../protocols/audit/header.ts'
import { merkleRoot, verifyInclusion } from '../../protocols/audit/merkle.ts'
import { buildReceipt, checkReceipt } from '../../protocols/audit/receipt.ts'
import { checkRoots } from '../../protocols/audit/roots.ts'
import { concat } from '../../protocols/bytes.ts'
import { idFromDigest, idOf } from '../../protocols/canonical.ts'
import { bytesOf, signingKey } from '../../protocols/crypto/keys.ts'
import { signatureOf } from '../../protocols/records/signed.ts'
import { withEachValueChanged } from '../support/processes.ts'
import {
  ANCHORS,
  chainOf,
  founded,
  key,
  registryAfter,
  rootAfter,
  seedOf,
  signedBy,
} from '../support/records.ts'

const idAt = (index) => `01J${String(index).padStart(23, '0')}`
const headers = chainOf(1100, (previous, index) =>
  packHeader(index, previous ? hashHeader(previous) : NO_HASH, hashRecordId(idAt(index)), seedOf(`${index}`)),
)
const sourceOf =
  (log) =>
  async ({ from, to }) =>
    concat(...log.slice(from, Math.min(to, from + 300)))

async function sealed(network, previous, count) {
  const { tiles, ...digest } = await digestEpoch(
    previous,
    (previous?.range.to ?? 0) + count,
    sourceOf(headers),
  )
  const root = rootAfter(network, previous, count, digest)
  const prove = async (index) =>
    proveInEpoch(root, index, await sourceOf(headers)(tileAround(root, index)), tiles)
  return { root, prove }
}

/** RFC 9162 section 2.1.1, word for word. */
function treeHash(leaves) {
  if (leaves.length <= 1) return leaves[0] ?? blake3()
  const split = 2 ** Math.floor(Math.log2(leaves.length - 1))
  return blake3(Uint8Array.of(1), treeHash(leaves.slice(0, split)), treeHash(leaves.slice(split)))
}

describe('an epoch', () => {
  it("has the RFC's root, and a proof for each record, whatever its size and start", async () => {
    const holds = async (before, count, pick) => {
      const first = await sealed(idOf('n'), undefined, before)
      const { root, prove } = await sealed(idOf('n'), first.root, count)
      const leaves = headers.slice(before, before + count).map(hashHeader)
      expect(root.merkle_root).toBe(idFromDigest(treeHash(leaves)))
      expect(root.merkle_root).toBe(idFromDigest(merkleRoot(blake3, leaves)))
      if (count === 0) return
      const index = pick % count
      const proof = await prove(before + index)
      const inclusion = {
        index,
        size: count,
        leafHash: leaves[index],
        proof,
        root: bytesOf(root.merkle_root),
      }
      expect(verifyInclusion(blake3, inclusion)).toBe(true)
    }
    const examples = [0, 1, 255, 256, 257, 512, 513].map((count) => [3, count, count - 1])
    await fc.assert(fc.asyncProperty(fc.nat(300), fc.nat(800), fc.nat(), holds), { numRuns: 40, examples })
  })

  it.each([
    ['changed', (log) => log.with(4, log[4].with(HEADER_BYTES - 1, log[4][HEADER_BYTES - 1] ^ 1))],
    ['changed at the end', (log) => log.with(9, log[9].with(HEADER_BYTES - 1, log[9][HEADER_BYTES - 1] ^ 1))],
    ['removed', (log) => log.toSpliced(4, 1)],
    ['removed at the end', (log) => log.slice(0, 9)],
    ['swapped', (log) => log.with(4, log[5]).with(5, log[4])],
  ])('is found out when a header is %s', async (_, tamper) => {
    const { root } = await sealed(idOf('n'), undefined, 10)
    await expect(checkEpoch(root, undefined, sourceOf(tamper(headers.slice(0, 10))))).rejects.toThrow(
      /^epoch 1: /,
    )
  })
})

describe('the chain of roots', () => {
  function ledgerWith(rootsOf) {
    const { ledger, network } = founded()
    for (const root of rootsOf(network, rootAfter(network, undefined, 5)))
      ledger.admit(signedBy(root, 'audit'))
    return ledger
  }

  it('counts epochs and records, empty epochs too', () => {
    const ledger = ledgerWith((network, first) => [first, rootAfter(network, first, 0)])
    expect(checkRoots(ledger)).toMatchObject({ roots: { length: 2 }, records: 5 })
  })

  it('names the epoch of a gap or a fork', () => {
    const skipping = (network, first) => [first, rootAfter(network, first, 1, { range: { from: 6, to: 7 } })]
    expect(() => checkRoots(ledgerWith(skipping))).toThrow('epoch 2: it starts at record 6')
    const forking = (network, first) => [first, rootAfter(network, undefined, 6)]
    expect(() => checkRoots(ledgerWith(forking))).toThrow('epoch 1: central signed different roots')
  })

  it('is not called verified when there is none', () => {
    expect(() => checkRoots(founded().ledger)).toThrow(expect.objectContaining({ answer: 'unknown' }))
  })
})

describe('a receipt', () => {
  async function issued() {
    const { ledger, network, first } = founded()
    const second = registryAfter(first, { note: 'nothing changes' })
    ledger.admit(signedBy(second, ...ANCHORS, 'anchor-3'))
    const { root, prove } = await sealed(network, undefined, 11)
    ledger.admit(signedBy(root, 'audit'))
    const build = async (id = idAt(6)) =>
      buildReceipt(ledger, id, { epoch: 1, header: headers[6], path: await prove(6) })
    return { ledger, network, second, root, build, receipt: JSON.parse(JSON.stringify(await build())) }
  }

  it('checks from the network id alone, and not against another', async () => {
    const { receipt, network } = await issued()
    expect(checkReceipt(receipt, network)).toMatchObject({
      decision_id: idAt(6),
      index: 6,
      as_of_registry: 2,
    })
    expect(() => checkReceipt(receipt, idOf('other'))).toThrow('not from the network')
  })

  it('fails when any single value in it is changed, or a key is added', async () => {
    const { receipt, network } = await issued()
    const copies = [...withEachValueChanged(receipt)]
    expect(copies.length).toBeGreaterThan(80)
    copies.push([{ ...receipt, verified: true }, 'an added key'])
    for (const [copy, path] of copies) {
      expect(() => checkReceipt(copy, network), path).toThrow(expect.objectContaining({ answer: 'no' }))
    }
  })

  it("cannot be made from another decision's proof", async () => {
    await expect((await issued()).build(idAt(7))).rejects.toThrow('not that of decision')
  })

  it('can still be made after the audit key is retired', async () => {
    const { ledger, network, second, root, build } = await issued()
    const central = { ...second.central, audit_key: key('audit-2').publicKey }
    ledger.admit(
      signedBy(registryAfter(second, { central, audit_pin: { epoch: 1, id: idOf(root) } }), ...ANCHORS),
    )
    expect(checkReceipt(await build(), network).as_of_registry).toBe(2)
  })
})

it('the worked example in the protocol page is what the code gives', () => {
  const signer = signingKey(new Uint8Array(32))
  const payload = { type: 'example' }
  const hashes = [hashRecordId('0'.repeat(26)), hashBody(new Uint8Array(16), '{}')]
  const values = [
    ...[signer.publicKey, idOf(payload), signatureOf(payload, signer).sig],
    ...[...hashes, hashHeader(packHeader(0, NO_HASH, ...hashes))].map(idFromDigest),
  ]
  const page = readFileSync(new URL('../../docs/protocol.md', import.meta.url), 'utf8')
  expect(page.match(/(?<= {2})\w+:[0-9a-f]{64,}$/gm)).toEqual(values)
})
