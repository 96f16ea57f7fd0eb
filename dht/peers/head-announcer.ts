import type { PeerId, Stream } from '@libp2p/interface'
import { HEADS, type Head } from '../../protocols/exchanges/records.ts'
import { sendFrame, withFrames } from '../../protocols/exchanges/wire.ts'
import { parse } from '../../protocols/parse.ts'
import { REQUEST_TIMEOUT, within } from '../../protocols/runtime/deadline.ts'
import type { Host } from '../host/host.ts'
import { PUSH } from './record-pusher.ts'

// A feed is a long-lived, one-way stream on which a node sends its heads after each change. It stays open
// because opening a stream costs far more than sending a frame, and every change goes to every neighbour.

const FEED = 'feed'

/** Announces this node's heads to one neighbour, over a feed. */
export class HeadAnnouncer {
  #stream: Stream | undefined

  constructor(
    private readonly host: Host,
    private readonly peer: PeerId,
    private readonly onBreak: () => void,
  ) {}

  get isOpen(): boolean {
    return this.#stream?.writeStatus === 'writable'
  }

  async send(heads: Head[]): Promise<void> {
    const stream = (this.isOpen && this.#stream) || (await this.#open())
    await within(REQUEST_TIMEOUT, this.host.signal, (signal) => {
      signal.addEventListener('abort', () => stream.abort(signal.reason))
      return sendFrame(stream, heads)
    })
  }

  async #open(): Promise<Stream> {
    this.#stream = await this.host.withStream(this.peer, FEED, async (stream) => stream)
    // The neighbour should send nothing back, so any data from it resets the stream.
    this.#stream.maxReadBufferLength = 0
    this.#stream.addEventListener('close', this.onBreak)
    return this.#stream
  }
}

export async function serveHeadAnnouncements(
  host: Host,
  onHeads: (heads: Head[], peer: PeerId) => void,
): Promise<void> {
  await host.handle(FEED, (stream, peer) =>
    withFrames(stream, HEADS.maxRequestBytes, async (frames) => {
      for await (const frame of frames) onHeads(parse(HEADS.request, frame, 'the heads'), peer)
    }),
  )
  // When libp2p prunes connections, it spares those with an open stream. A feed or a push link should not
  // protect a connection.
  const standing = [FEED, PUSH].map((name) => host.protocol(name))
  host.libp2p.addEventListener('connection:prune', ({ detail: connections }) => {
    for (const connection of connections) {
      const isIdle = connection.streams.every(({ protocol }) => standing.includes(protocol))
      if (isIdle) connection.abort(new Error('there are too many connections'))
    }
  })
}
