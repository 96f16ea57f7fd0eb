// Arrays in PostgreSQL's binary format, as its `array_recv` reads them. Their text form would have to be escaped
// here and parsed there, which for JSON costs about as much as storing it.

const TYPE_IDS = { bytea: 17, bigint: 20, text: 25 }
const HEADER = 20

export type ElementType = keyof typeof TYPE_IDS

export function binaryArray(type: ElementType, values: readonly unknown[]): Buffer {
  let size = HEADER + values.length * (type === 'bigint' ? 12 : 4)
  // A UTF-16 code unit takes at most three bytes.
  if (type !== 'bigint')
    for (const value of values) size += ((value as string | null)?.length ?? 0) * (type === 'text' ? 3 : 1)
  const bytes = Buffer.allocUnsafe(size)
  // The header: one dimension, flags, the elements' type, their number, and the first index.
  for (const [index, field] of [1, 0, TYPE_IDS[type], values.length, 1].entries())
    bytes.writeInt32BE(field, 4 * index)
  let at = HEADER
  for (const value of values) {
    const length = value == null ? -1 : writeElement(bytes, at + 4, type, value)
    bytes.writeInt32BE(length, at)
    at += 4 + Math.max(length, 0)
  }
  return bytes.subarray(0, at)
}

function writeElement(bytes: Buffer, at: number, type: ElementType, value: unknown): number {
  if (type === 'text') return bytes.write(value as string, at)
  if (type === 'bytea') {
    bytes.set(value as Uint8Array, at)
    return (value as Uint8Array).length
  }
  if (!Number.isInteger(value)) throw new Error(`${value} is not an integer`)
  const high = Math.floor((value as number) / 2 ** 32)
  bytes.writeInt32BE(high, at)
  bytes.writeUInt32BE((value as number) - high * 2 ** 32, at + 4)
  return 8
}
