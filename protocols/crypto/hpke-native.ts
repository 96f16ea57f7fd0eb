import { createCipheriv, createDecipheriv } from 'node:crypto'
import { expand, extract } from '@noble/hashes/hkdf.js'
import { sha256 } from '@noble/hashes/sha2.js'
import * as webCrypto from 'hpke'

// `#hpke` on Node, which is several times faster than `hpke-portable.ts`. Each call to WebCrypto is a trip to the
// thread pool. That costs more than deriving a key or encrypting a batch does, so only X25519 goes there.

const NOTHING = new Uint8Array()
const TAG = { authTagLength: 16 }

/** AES-128-GCM, with the tag after the ciphertext. */
export function gcm(key: Uint8Array, nonce: Uint8Array, associated: Uint8Array = NOTHING) {
  return {
    encrypt(plaintext: Uint8Array): Uint8Array {
      const cipher = createCipheriv('aes-128-gcm', key, nonce, TAG).setAAD(associated)
      return Buffer.concat([cipher.update(plaintext), cipher.final(), cipher.getAuthTag()])
    },
    decrypt(sealed: Uint8Array): Uint8Array {
      const cipher = createDecipheriv('aes-128-gcm', key, nonce, TAG).setAAD(associated)
      cipher.setAuthTag(sealed.subarray(-TAG.authTagLength))
      const { buffer, byteOffset, length } = cipher.update(sealed.subarray(0, -TAG.authTagLength))
      cipher.final()
      return new Uint8Array(buffer, byteOffset, length)
    },
  }
}

export const AEAD_AES_128_GCM: webCrypto.AEADFactory = () => ({
  ...webCrypto.AEAD_AES_128_GCM(),
  Seal: async (key, nonce, associated, plaintext) => gcm(key, nonce, associated).encrypt(plaintext),
  Open: async (key, nonce, associated, sealed) => gcm(key, nonce, associated).decrypt(sealed),
})

export const KDF_HKDF_SHA256: webCrypto.KDFFactory = () => ({
  ...webCrypto.KDF_HKDF_SHA256(),
  Extract: async (salt, ikm) => extract(sha256, ikm, salt),
  Expand: async (prk, info, length) => expand(sha256, prk, info, length),
})

/** The library's KEM derives its shared secret with the KDF in its `kdf` field. */
export const KEM_DHKEM_X25519_HKDF_SHA256: webCrypto.KEMFactory<CryptoKey> = () => ({
  ...webCrypto.KEM_DHKEM_X25519_HKDF_SHA256(),
  kdf: KDF_HKDF_SHA256(),
})
