export { bytesToHex as toHex, concatBytes as concat, hexToBytes as fromHex } from '@noble/hashes/utils.js'

const encoder = new TextEncoder()
const decoder = new TextDecoder('utf-8', { fatal: true })

export function toUtf8(text: string): Uint8Array {
  return encoder.encode(text)
}

/** Drops a byte order mark, and throws on bytes that are not UTF-8. */
export function fromUtf8(bytes: Uint8Array): string {
  return decoder.decode(bytes)
}

export const KIB = 1024
export const MIB = 1024 * KIB
