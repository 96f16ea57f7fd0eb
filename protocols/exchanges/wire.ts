import * as lengthPrefixed from 'it-length-prefixed'
import { pipe } from 'it-pipe'
import type { Uint8ArrayList } from 'uint8arraylist'
import * as z from 'zod'
import { encodeCbor } from '#primitives'
import { decodeCbor } from '../cbor.ts'
import { messageOf, PulseError, remoteCode } from '../errors.ts'
import { parse, type Schema } from '../parse.ts'

// Every exchange is a series of frames: an unsigned varint length, then that many bytes of CBOR.

/** The part of a libp2p stream that exchanges need. */
export interface ByteStream extends AsyncIterable<Uint8Array | Uint8ArrayList> {
  send(data: Uint8Array | Uint8ArrayList): boolean
  onDrain(): Promise<void>
  close(): Promise<void>
  abort(error: Error): void
  /** Called whenever a whole frame has been received. */
  onFrame?(): void
}

export async function sendFrame(stream: ByteStream, message: unknown): Promise<void> {
  const frame = encodeCbor(message)
  if (!stream.send(lengthPrefixed.encode.single(frame, { maxDataLength: frame.length })))
    await stream.onDrain()
}

export const MAX_UNREAD_FRAMES = 1024

/**
 * Returns a function that sends a frame without waiting, because libp2p buffers everything that arrives while
 * a reader waits. The stream is reset if the peer keeps sending requests and does not read.
 */
export function replier(stream: ByteStream, maxUnread = MAX_UNREAD_FRAMES): (message: unknown) => void {
  let unread = 0
  const abort = (error: Error): void => stream.abort(error)
  return (message) => {
    if (++unread > maxUnread) abort(new PulseError('flood', `over ${maxUnread} answers are unread`))
    else sendFrame(stream, message).then(() => unread--, abort)
  }
}

/**
 * The errors that it-length-prefixed and its varint reader throw for a bad length. Any other error comes from
 * the connection.
 */
const BAD_LENGTH = /^(Invalid(DataLength|DataLengthLength|MessageLength)|UnexpectedEOF|Range)Error$/

/** Throws as soon as a frame announces more than `maxBytes`, before any of it is buffered. */
export async function* readFrames(stream: ByteStream, maxBytes: number): AsyncGenerator<unknown, void> {
  try {
    yield* pipe(
      stream,
      (chunks) => lengthPrefixed.decode(chunks, { maxDataLength: maxBytes }),
      async function* (frames) {
        for await (const frame of frames) {
          stream.onFrame?.()
          yield decodeCbor(frame.subarray())
        }
      },
    )
  } catch (error) {
    if (!BAD_LENGTH.test((error as Error).name)) throw error
    const problem = `a frame is cut short, or over ${maxBytes} bytes: ${messageOf(error)}`
    throw new PulseError('bad_frame', problem, 'unknown')
  }
}

export async function nextFrame<S extends Schema>(
  frames: AsyncGenerator<unknown, void>,
  schema: S,
  what: string,
): Promise<z.output<S>> {
  const { done, value } = await frames.next()
  if (done) throw new PulseError('stream_closed', `the stream ended before ${what}`, 'unknown')
  return parse(schema, value, what)
}

/** One request and one response, on a stream of their own. */
export interface Exchange<Request, Response> {
  name: string
  request: Schema<Request>
  response: Schema<Response>
  maxRequestBytes: number
  maxResponseBytes: number
}

const Reply = z.union([
  z.strictObject({
    error: z.strictObject({
      code: z.string().max(64),
      message: z.string().max(2000),
      answer: z.enum(['no', 'usage', 'unknown']),
    }),
  }),
  z.strictObject({ ok: z.unknown() }),
])

/** Runs `use` on the frames of a stream, then closes it. An error resets the stream and nothing else. */
export async function withFrames<T>(
  stream: ByteStream,
  maxBytes: number,
  use: (frames: AsyncGenerator<unknown, void>) => Promise<T>,
): Promise<T> {
  try {
    const result = await use(readFrames(stream, maxBytes))
    // The other end may have left as soon as it had what it wanted.
    await stream.close().catch(() => {})
    return result
  } catch (error) {
    stream.abort(error as Error)
    throw error
  }
}

/** Reads one frame and stops listening, so that a peer cannot pile up more behind it. */
async function onlyFrame<S extends Schema>(
  frames: AsyncGenerator<unknown, void>,
  schema: S,
  what: string,
): Promise<z.output<S>> {
  const frame = await nextFrame(frames, schema, what)
  await frames.return()
  return frame
}

export async function ask<Request, Response>(
  stream: ByteStream,
  exchange: Exchange<Request, Response>,
  request: Request,
): Promise<Response> {
  const what = `the ${exchange.name} response`
  const reply = await withFrames(stream, exchange.maxResponseBytes, async (frames) => {
    await sendFrame(stream, request)
    return onlyFrame(frames, Reply, what)
  })
  if ('error' in reply)
    throw new PulseError(remoteCode(reply.error.code), reply.error.message, reply.error.answer)
  return parse(exchange.response, reply.ok, what)
}

/** Serves one request. A `PulseError` from `handle` is sent to the peer. Any other error resets the stream. */
export function answer<Request, Response>(
  stream: ByteStream,
  exchange: Exchange<Request, Response>,
  handle: (request: Request) => Response | Promise<Response>,
): Promise<void> {
  return withFrames(stream, exchange.maxRequestBytes, async (frames) => {
    const request = await onlyFrame(frames, exchange.request, `the ${exchange.name} request`)
    try {
      await sendFrame(stream, { ok: await handle(request) })
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      const { code, message } = error
      await sendFrame(stream, { error: { code, message: message.slice(0, 2000), answer: error.answer } })
    }
  })
}

/** Sends a request to one particular peer. */
export type Ask = <Request, Response>(
  exchange: Exchange<Request, Response>,
  request: Request,
) => Promise<Response>
