import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import { toUtf8 } from '../../protocols/bytes.ts'

const [NONCE_BYTES, TAG_BYTES] = [12, 16]

/** Encrypts a value with AES-256-GCM. `location` is authenticated too, so that the value cannot be moved. */
export function encryptAt(key: Uint8Array, plaintext: Uint8Array, location: string): Uint8Array {
  const nonce = randomBytes(NONCE_BYTES)
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(toUtf8(location))
  return Buffer.concat([nonce, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()])
}

/** Throws if the value is damaged, or was encrypted under another key or for another location. */
export function decryptAt(key: Uint8Array, sealed: Uint8Array, location: string): Buffer {
  const decipher = createDecipheriv('aes-256-gcm', key, sealed.subarray(0, NONCE_BYTES), {
    authTagLength: TAG_BYTES,
  })
  decipher.setAAD(toUtf8(location)).setAuthTag(sealed.subarray(-TAG_BYTES))
  return Buffer.concat([decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()])
}
