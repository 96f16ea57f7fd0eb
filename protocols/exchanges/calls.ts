import * as z from 'zod'
import { KIB, MIB } from '../bytes.ts'
import { SealingKey } from '../crypto/sealing.ts'
import { PulseError, remoteCode } from '../errors.ts'
import { Bytes, parse } from '../parse.ts'
import { Position } from '../records/registry.ts'
import { type ByteStream, readFrames, replier, sendFrame, withFrames } from './wire.ts'

// The RPC stream carries sealed calls one way and sealed replies the other, many at once and in any order.
// Nothing is queued, so a call ends with its stream.

export const CALLS = 'calls'

export const MAX_CALL_BYTES = 256 * KIB
export const MAX_REPLY_BYTES = 8 * MIB

/** A sealed call to central, with the metadata that a relay can see. */
export const SealedCall = z.strictObject({ sealed_for: SealingKey, sealed: Bytes })
export type SealedCall = z.infer<typeof SealedCall>

/**
 * Handles a call, and resolves with the sealed reply. If it throws a `PulseError`, only the code is sent,
 * unencrypted and unsigned.
 */
export type RpcHandler = (call: SealedCall, signal: AbortSignal) => Promise<Uint8Array>

/** A null `call` cancels the one with that id. */
const CallFrame = z.strictObject({ id: Position, call: SealedCall.nullable() })
const ReplyFrame = z.union([
  z.strictObject({ id: Position, reply: Bytes }),
  z.strictObject({ id: Position, refusal: z.string().regex(/^\w{1,64}$/) }),
])

export interface RpcStream {
  call: RpcHandler
  readonly isOpen: boolean
  close(reason?: Error): void
  /** Closes the stream once the open calls have finished. */
  closeWhenIdle(): void
}

const streamClosed = (): PulseError =>
  new PulseError('stream_closed', 'the peer closed the stream', 'unknown')

/** Opens the calling end of an RPC stream. */
export function openRpcStream(stream: ByteStream): RpcStream {
  const waiting = new Map<number, PromiseWithResolvers<Uint8Array>>()
  let lastId = 0
  let isEnding = false
  let closed: Error | undefined

  const close = (reason: Error = streamClosed()): void => {
    closed ??= reason
    stream.abort(reason)
    for (const { reject } of waiting.values()) reject(reason)
  }
  const listen = async (): Promise<void> => {
    for await (const frame of readFrames(stream, MAX_REPLY_BYTES + KIB)) {
      const answer = parse(ReplyFrame, frame, 'a reply')
      const caller = waiting.get(answer.id)
      if ('reply' in answer) caller?.resolve(answer.reply)
      else
        caller?.reject(
          new PulseError(remoteCode(answer.refusal), `the call was refused: ${answer.refusal}`, 'unknown'),
        )
    }
  }
  listen().then(() => close(), close)

  return {
    close,
    closeWhenIdle() {
      isEnding = true
      if (waiting.size === 0) close()
    },
    get isOpen() {
      return !closed
    },
    async call(call, signal) {
      signal.throwIfAborted()
      if (closed) throw closed
      // An oversized call is refused here, because the other end would reset the stream and fail every other
      // call on it.
      if (call.sealed.length > MAX_CALL_BYTES)
        throw new PulseError('too_large', `a call may have at most ${MAX_CALL_BYTES} bytes`)
      const id = ++lastId
      const reply = Promise.withResolvers<Uint8Array>()
      const cancel = (): void => {
        reply.reject(signal.reason)
        sendFrame(stream, { id, call: null }).catch(close)
      }
      waiting.set(id, reply)
      signal.addEventListener('abort', cancel)
      sendFrame(stream, { id, call }).catch(close)
      return reply.promise.finally(() => {
        waiting.delete(id)
        signal.removeEventListener('abort', cancel)
        if (isEnding && waiting.size === 0) close()
      })
    },
  }
}

/**
 * Serves the answering end of an RPC stream. A call's signal aborts when it is cancelled or the stream ends.
 */
export function serveRpcStream(stream: ByteStream, answer: RpcHandler, maxUnread?: number): Promise<void> {
  const send = replier(stream, maxUnread)
  const open = new Map<number, AbortController>()
  const respond = async (id: number, call: SealedCall, { signal }: AbortController): Promise<void> => {
    const outcome = await answer(call, signal).then(
      (reply) => (reply.length > MAX_REPLY_BYTES ? { refusal: 'too_large' } : { reply }),
      (error: unknown) => ({ refusal: error instanceof PulseError ? error.code : 'failed' }),
    )
    if (signal.aborted) return
    open.delete(id)
    send({ id, ...outcome })
  }
  return withFrames(stream, MAX_CALL_BYTES + KIB, async (frames) => {
    try {
      for await (const frame of frames) {
        const { id, call } = parse(CallFrame, frame, 'a call')
        open.get(id)?.abort(new PulseError('cancelled', 'the caller gave up', 'unknown'))
        open.delete(id)
        if (!call) continue
        const controller = new AbortController()
        open.set(id, controller)
        void respond(id, call, controller)
      }
    } finally {
      for (const controller of open.values()) controller.abort(streamClosed())
    }
  })
}
