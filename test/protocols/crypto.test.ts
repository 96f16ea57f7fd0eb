import { createPublicKey, verify } from 'node:crypto'
import { Point } from '@noble/ed25519'
import { sha512 } from '@noble/hashes/sha2.js'
import fc from 'fast-check'
import { CipherSuite } from 'hpke'
import { describe, expect, it } from 'vitest'
import { concat, fromHex, fromUtf8, toHex, toUtf8 } from '../../protocols/bytes.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import * as nativeHpke from '../../protocols/crypto/hpke-native.ts'
import * as portableHpke from '../../protocols/crypto/hpke-portable.ts'
import * as native from '../../protocols/crypto/native.ts'
import * as portable from '../../protocols/crypto/portable.ts'
import { openingKey, seal } from '../../protocols/crypto/sealing.ts'
import { readMessage, signMessage, verifyMessage } from '../../protocols/telemetry/message.ts'
import { key, seedOf } from '../support/records.ts'

/** Each implementation's verdict, which must be the same from another thread. */
const both = (publicKey, message, signature) =>
  Promise.all(
    [native, portable].map(async ({ verifierFor }) => {
      const { verify, verifyAsync: verifyAside } = verifierFor(publicKey)
      const verdict = verify(message, signature)
      expect(await verifyAside(message, signature)).toBe(verdict)
      return verdict
    }),
  )

describe('the native and portable primitives', () => {
  it('give the same hashes and signatures, and the same verdict on a flipped bit', async () => {
    const seeds = fc.uint8Array({ minLength: 32, maxLength: 32 })
    const agree = async (seed, message, bit) => {
      expect(toHex(native.blake3(seed, message))).toBe(toHex(portable.blake3(seed, message)))
      const signature = Uint8Array.from(native.signerFor(seed)(message))
      expect(toHex(signature)).toBe(toHex(portable.signerFor(seed)(message)))
      expect(await both(portable.publicKeyOf(seed), message, signature)).toEqual([true, true])
      signature[bit >> 3] ^= 1 << (bit & 7)
      expect(await both(portable.publicKeyOf(seed), message, signature)).toEqual([false, false])
    }
    await fc.assert(fc.asyncProperty(seeds, fc.uint8Array({ maxLength: 3000 }), fc.nat(511), agree), {
      numRuns: 25,
    })
  })

  it('give the same hash on either side of the length up to which parts are joined', () => {
    for (const length of [0, 2046, 2047, 2048]) {
      const parts = [Uint8Array.of(1), new Uint8Array(length).fill(7)]
      expect(toHex(native.blake3(...parts))).toBe(toHex(portable.blake3(...parts)))
    }
  })

  it('read base64 in its one spelling', () => {
    for (const { fromBase64, toBase64 } of [native, portable]) {
      expect(toBase64(Uint8Array.of(251, 255))).toBe('+/8=')
      expect(fromBase64('+/8=')).toEqual(Uint8Array.of(251, 255))
      for (const text of ['+/8', '-_8=', '+/9=', '+/ 8=', '+/8=A']) expect(() => fromBase64(text)).toThrow()
    }
  })

  it('both refuse the key for which anyone can sign', async () => {
    const identity = Point.ZERO.toBytes()
    expect(await both(identity, toUtf8('anything'), concat(identity, new Uint8Array(32)))).toEqual([
      false,
      false,
    ])
  })

  it('agree on a signature that OpenSSL alone would refuse', async () => {
    const order = Point.CURVE().n
    const toNumber = (bytes) => BigInt(`0x${toHex(bytes.toReversed())}`)
    const orderTwo = Point.fromBytes(fromHex(`ec${'ff'.repeat(30)}7f`))
    const [secret, nonce, message] = [12345n, 6789n, toUtf8('split the network')]
    const publicKey = Point.BASE.multiply(secret).toBytes()
    const commitment = Point.BASE.multiply(nonce).add(orderTwo).toBytes()
    const s = (nonce + toNumber(sha512(concat(commitment, publicKey, message))) * secret) % order
    const signature = concat(commitment, fromHex(s.toString(16).padStart(64, '0')).reverse())

    const jwk = { kty: 'OKP', crv: 'Ed25519', x: Buffer.from(publicKey).toString('base64url') }
    expect(verify(null, message, createPublicKey({ format: 'jwk', key: jwk }), signature)).toBe(false)
    expect(await both(publicKey, message, signature)).toEqual([true, true])
  })
})

describe('sealing', () => {
  it.each([
    ['Node', nativeHpke, portableHpke],
    ['a browser', portableHpke, nativeHpke],
  ])('by %s opens on the other platform, and so does the reply', async (_, sender, recipient) => {
    const [from, to] = [sender, recipient].map(
      (hpke) =>
        new CipherSuite(hpke.KEM_DHKEM_X25519_HKDF_SHA256, hpke.KDF_HKDF_SHA256, hpke.AEAD_AES_128_GCM),
    )
    const pair = await to.DeriveKeyPair(seedOf('a'))
    const { encapsulatedSecret, ctx } = await from.SetupSender(
      (await from.DeriveKeyPair(seedOf('a'))).publicKey,
    )
    const context = await to.SetupRecipient(pair, encapsulatedSecret)
    const [label, nonce] = [toUtf8('label'), new Uint8Array(12)]
    const sealed = await ctx.Seal(toUtf8('one'), label)
    await expect(context.Open(sealed, toUtf8('other'))).rejects.toThrow()
    expect(fromUtf8(await context.Open(sealed, label))).toBe('one')

    const reply = recipient.gcm(await context.Export(label, 16), nonce).encrypt(toUtf8('thanks'))
    const secret = await ctx.Export(label, 16)
    expect(fromUtf8(sender.gcm(secret, nonce).decrypt(reply))).toBe('thanks')
    for (const length of [0, 4, reply.length - 1])
      expect(() => sender.gcm(secret, nonce).decrypt(reply.subarray(0, length))).toThrow()
  })

  it('opens for the recipient alone, and ties the reply to its request', async () => {
    const [central, stranger] = [await openingKey(seedOf('a')), await openingKey(seedOf('b'))]
    const [one, two] = [
      await seal(central.publicKey, toUtf8('one')),
      await seal(central.publicKey, toUtf8('two')),
    ]
    await expect(stranger.open(one.sealed)).rejects.toThrow()
    await expect(central.open(one.sealed.with(40, one.sealed[40] ^ 1))).rejects.toThrow()

    const opened = await central.open(one.sealed)
    expect(fromUtf8(opened.plaintext)).toBe('one')
    const reply = opened.sealReply(toUtf8('thanks'))
    expect(fromUtf8(one.openReply(reply))).toBe('thanks')
    expect(() => two.openReply(reply)).toThrow()
  })
})

describe('a signed message', () => {
  const body = toUtf8('{}')
  const anyone = () => true

  it('holds only for its kind, its body and a known key', () => {
    const detached = signMessage('batch', key('billing'), body, true)
    expect(verifyMessage('batch', anyone, detached, body).signer).toBe(key('billing').publicKey)
    expect(() => verifyMessage('receipt', anyone, detached, body)).toThrow('signature is invalid')
    expect(() => verifyMessage('batch', anyone, detached, toUtf8('[]'))).toThrow('signature is invalid')
    expect(() => verifyMessage('batch', () => false, detached, body)).toThrow('does not let')
  })

  it('is judged alike away from the event loop', async () => {
    const detached = signMessage('batch', key('billing'), body, true)
    await expect(readMessage('batch', detached, body).verifyAsync()).resolves.toBeUndefined()
    await expect(readMessage('batch', detached, toUtf8('[]')).verifyAsync()).rejects.toThrow(
      'signature is invalid',
    )
  })

  it('cannot carry one body while another stands beside it', () => {
    const attached = signMessage('batch', key('billing'), body)
    expect(() => verifyMessage('batch', anyone, attached, toUtf8('[]'))).toThrow('exactly one payload')
  })
})

describe.each(Object.entries({ native, portable }))('CBOR, %s', (_, { encodeCbor, decodeCose }) => {
  it('reads back, strictly, all that it writes', () => {
    const leaf = fc.oneof(
      fc.maxSafeInteger(),
      fc.double({ min: 0.1, noNaN: true }),
      fc.string({ unit: 'grapheme', maxLength: 300, size: 'max' }),
      fc.uint8Array({ maxLength: 300, size: 'max' }),
      fc.constantFrom(true, false, null, undefined),
    )
    const messages = fc.array(
      fc.record({ value: leaf, list: fc.array(fc.nat(), { maxLength: 30, size: 'max' }) }),
    )
    fc.assert(
      fc.property(messages, (message) => void expect(decodeCbor(encodeCbor(message))).toEqual(message)),
    )
  })

  it('writes and reads the parts of a COSE message as the other platform does', () => {
    const label = fc.oneof(fc.integer(), fc.string())
    const bytes = fc.uint8Array({ maxLength: 300, size: 'max' })
    const headers = fc.array(fc.tuple(label, fc.oneof(label, bytes))).map((entries) => new Map(entries))
    fc.assert(
      fc.property(fc.tuple(bytes, headers, fc.option(bytes)), (parts) => {
        const encoded = native.encodeCbor(parts)
        expect(toHex(encodeCbor(parts))).toBe(toHex(encoded))
        expect(decodeCose(encoded)).toEqual(parts)
      }),
    )
  })

  it.each([
    ['a duplicate key', 'a2616101616102'],
    ['a bignum', 'c249010000000000000000'],
    ['an integer of 2^53 or more', '1b0020000000000000'],
    ['an integer with more bytes than it needs', '190020'],
    ['a length with more bytes than it needs', `590020${'00'.repeat(32)}`],
    ['an indefinite length', '9f01ff'],
    ['bytes that end early', '8244010201'],
    ['trailing bytes', '0101'],
    ['too many values', `994001${'00'.repeat(0x4001)}`],
    ['endless nesting', '81'.repeat(100_000)],
  ])('refuses %s', (_, hex) => {
    expect(() => decodeCose(fromHex(hex))).toThrow(expect.objectContaining({ code: 'malformed' }))
  })
})
