import { expand, extract } from '@noble/hashes/hkdf.js'
import { sha256 } from '@noble/hashes/sha2.js'
import { randomBytes } from '@noble/hashes/utils.js'
import { CipherSuite } from 'hpke'
import { AEAD_AES_128_GCM, gcm, KDF_HKDF_SHA256, KEM_DHKEM_X25519_HKDF_SHA256 } from '#hpke'
import { concat, toHex, toUtf8 } from '../bytes.ts'
import { bytesOf } from './keys.ts'
import { SealingKey } from './sealing-key.ts'

export { SealingKey }

// A request is sealed with HPKE (RFC 9180), and its reply as in RFC 9458 section 4.4.

const suite = new CipherSuite(KEM_DHKEM_X25519_HKDF_SHA256, KDF_HKDF_SHA256, AEAD_AES_128_GCM)
const REQUEST_INFO = toUtf8('pulse/request/v1')
const REPLY_LABEL = toUtf8('pulse/reply/v1')
const { Nk, Nn } = suite.AEAD

function replyCipher(
  secret: Uint8Array,
  encapsulated: Uint8Array,
  nonce: Uint8Array,
): ReturnType<typeof gcm> {
  const prk = extract(sha256, secret, concat(encapsulated, nonce))
  return gcm(expand(sha256, prk, toUtf8('key'), Nk), expand(sha256, prk, toUtf8('nonce'), Nn))
}

export interface SealedRequest {
  sealed: Uint8Array
  /** Throws unless the reply answers this very request. */
  openReply(reply: Uint8Array): Uint8Array
}

export async function seal(recipient: SealingKey, plaintext: Uint8Array): Promise<SealedRequest> {
  const key = await suite.DeserializePublicKey(bytesOf(recipient))
  const { encapsulatedSecret, ctx } = await suite.SetupSender(key, { info: REQUEST_INFO })
  const [ciphertext, secret] = await Promise.all([ctx.Seal(plaintext), ctx.Export(REPLY_LABEL, Nk)])
  return {
    sealed: concat(encapsulatedSecret, ciphertext),
    openReply: (reply) =>
      replyCipher(secret, encapsulatedSecret, reply.subarray(0, Nk)).decrypt(reply.subarray(Nk)),
  }
}

export interface OpenedRequest {
  plaintext: Uint8Array
  sealReply(reply: Uint8Array): Uint8Array
}

export interface OpeningKey {
  readonly publicKey: SealingKey
  /** Throws if the request was sealed for another key, or changed on its way. */
  open(sealed: Uint8Array): Promise<OpenedRequest>
}

export async function openingKey(seed: Uint8Array): Promise<OpeningKey> {
  const pair = await suite.DeriveKeyPair(seed)
  return {
    publicKey: `x25519:${toHex(await suite.SerializePublicKey(pair.publicKey))}` as SealingKey,
    async open(sealed) {
      const encapsulated = sealed.subarray(0, suite.KEM.Nenc)
      const context = await suite.SetupRecipient(pair, encapsulated, { info: REQUEST_INFO })
      const [plaintext, secret] = await Promise.all([
        context.Open(sealed.subarray(suite.KEM.Nenc)),
        context.Export(REPLY_LABEL, Nk),
      ])
      return {
        plaintext,
        sealReply(reply) {
          const nonce = randomBytes(Nk)
          return concat(nonce, replyCipher(secret, encapsulated, nonce).encrypt(reply))
        },
      }
    },
  }
}
