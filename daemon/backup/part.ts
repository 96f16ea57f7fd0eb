import { createReadStream, createWriteStream } from 'node:fs'
import { pipeline } from 'node:stream/promises'
import { ReadableStream as NodeReadableStream } from 'node:stream/web'
import * as lengthPrefixed from 'it-length-prefixed'
import { combine, split } from 'shamir-secret-sharing'
import * as z from 'zod'
import { encodeCbor } from '#primitives'
import { fromHex, fromUtf8, MIB, toHex, toUtf8 } from '../../protocols/bytes.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import { type OpeningKey, SealingKey, seal } from '../../protocols/crypto/sealing.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'

// A backup part is an age file of CBOR frames, encrypted under its own key. The node keeps no copy of that
// key. It is sealed for each operator, either whole or as a Shamir share.

const MAX_FRAME_BYTES = 256 * MIB

/** The library is loaded on first use, because it takes memory that a node which makes no backups can save. */
const loadAge = () => import('age-encryption')

export const PartKey = z.strictObject({
  operators: z.int().min(1),
  sealed: z.array(z.strictObject({ for: SealingKey, secret: z.hex() })),
})
export type PartKey = z.infer<typeof PartKey>

export type Frames = AsyncIterable<unknown>

export interface KeyHolders {
  keys: SealingKey[]
  /** How many of the keys it takes to open the part. */
  operators: number
}

/**
 * Converts chunks to a web stream. Node's web streams are the DOM's under other type names. `from` is used
 * because it reads on demand, whereas Node's `toWeb` reads ahead.
 */
const toWeb = (chunks: AsyncIterable<Uint8Array>): ReadableStream<Uint8Array> =>
  NodeReadableStream.from(chunks) as ReadableStream

export async function writePart(
  file: string,
  frames: Frames,
  { keys, operators }: KeyHolders,
): Promise<PartKey> {
  const { Encrypter, generateX25519Identity, identityToRecipient } = await loadAge()
  const identity = await generateX25519Identity()
  const encrypter = new Encrypter()
  encrypter.addRecipient(await identityToRecipient(identity))
  const bytes = async function* (): AsyncGenerator<Uint8Array> {
    for await (const frame of frames) {
      yield lengthPrefixed.encode.single(encodeCbor(frame), { maxDataLength: MAX_FRAME_BYTES }).slice()
    }
  }
  const plain = bytes()
  try {
    const encrypted = await encrypter.encrypt(toWeb(plain))
    await pipeline(encrypted, createWriteStream(file, { flags: 'wx', mode: 0o600, flush: true }))
  } finally {
    // This releases the database snapshot behind the frames, even if the disk has failed.
    await plain.return(undefined)
  }

  const whole = toUtf8(identity)
  const secrets = operators > 1 ? await split(whole, keys.length, operators) : keys.map(() => whole)
  const sealed = keys.map(async (key, index) => ({
    for: key,
    secret: toHex((await seal(key, secrets[index] as Uint8Array)).sealed),
  }))
  return { operators, sealed: await Promise.all(sealed) }
}

/** Returns the part's own key, or throws unless enough different operators are present. */
export async function unlockPart(
  name: string,
  { operators, sealed }: PartKey,
  keys: OpeningKey[],
): Promise<string> {
  const present = sealed.flatMap((each) => {
    const key = keys.find(({ publicKey }) => publicKey === each.for)
    return key ? [{ key, secret: each.secret }] : []
  })
  if (present.length < operators) {
    const listed = sealed.map((each) => `\n  ${each.for}`).join('')
    const message = `the ${name} part needs ${operators} of these keys, and has ${present.length}:${listed}`
    throw new PulseError('keys_missing', message)
  }
  try {
    const secrets = await Promise.all(
      present.map(async ({ key, secret }) => Uint8Array.from((await key.open(fromHex(secret))).plaintext)),
    )
    return fromUtf8(operators > 1 ? await combine(secrets) : (secrets[0] as Uint8Array))
  } catch {
    throw new PulseError('damaged', `the key of the ${name} part is damaged`)
  }
}

/** Yields the frames of a part. Throws before the end if the file was changed or truncated. */
export async function* readPart(file: string, identity: string): AsyncGenerator<unknown, void> {
  const { Decrypter } = await loadAge()
  const encrypted = createReadStream(file)
  try {
    const decrypter = new Decrypter()
    decrypter.addIdentity(identity)
    const plain = await decrypter.decrypt(toWeb(encrypted))
    for await (const frame of lengthPrefixed.decode(plain, { maxDataLength: MAX_FRAME_BYTES })) {
      yield decodeCbor(frame.subarray(), { maxValues: Infinity })
    }
  } catch (error) {
    throw new PulseError('damaged', `cannot read ${file}: ${messageOf(error)}`)
  } finally {
    encrypted.destroy()
  }
}
