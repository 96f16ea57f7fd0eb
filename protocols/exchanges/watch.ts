import { parse } from '../parse.ts'
import { HEADS, type Head } from './records.ts'
import { type ByteStream, sendFrame, withFrames } from './wire.ts'

// The watch stream: a node sends its heads after each empty frame from the client, and whenever they change.
// So one stream shows a client the round trip, that the node is alive, and that there is news.

export const WATCH = 'watch'

const MAX_PING_BYTES = 8

export const ping = (stream: ByteStream): Promise<void> => sendFrame(stream, null)

/** The client's end. Resolves when the node closes the stream. */
export function watch(stream: ByteStream, hear: (heads: Head[]) => void): Promise<void> {
  return withFrames(stream, HEADS.maxResponseBytes, async (frames) => {
    for await (const frame of frames) hear(parse(HEADS.response, frame, 'the heads'))
  })
}

/** The node's end. `subscribe` returns how to unsubscribe. */
export function serveWatch(
  stream: ByteStream,
  heads: () => Head[],
  subscribe: (onChange: () => void) => () => void,
): Promise<void> {
  const unsubscribe = subscribe(() => void sendFrame(stream, heads()).catch((error) => stream.abort(error)))
  return withFrames(stream, MAX_PING_BYTES, async (pings) => {
    for await (const _ of pings) await sendFrame(stream, heads())
  }).finally(unsubscribe)
}
