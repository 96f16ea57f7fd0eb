import { once } from 'node:events'
import { Readable } from 'node:stream'
import type { FastifyReply } from 'fastify'
import type { Progress, ProgressLine } from '../../protocols/admin/operation.ts'
import { untilAborted } from '../../protocols/runtime/deadline.ts'
import { SECOND } from '../../protocols/time.ts'
import { JSON_LINES_TYPE, JsonLines } from '../http/json-lines.ts'

/** Clients and proxies give up on a silent response, so an empty line is sent during a long step. */
const HEARTBEAT = 15 * SECOND
/** A client limits the length of a line. */
const PART = /.{1,65536}/gsu

/** Sends a stream of JSON no faster than the caller reads. */
async function sendParts(json: Readable, lines: JsonLines<ProgressLine>, signal: AbortSignal): Promise<void> {
  for await (const text of json.setEncoding('utf8') as AsyncIterable<string>) {
    // With the flag u, a part never ends within a character.
    for (const [part] of text.matchAll(PART)) {
      lines.send({ kind: 'part', text: part })
      if (lines.writableNeedDrain) await untilAborted(once(lines, 'drain'), signal)
    }
  }
}

/**
 * Answers a caller who accepts JSON lines. The response becomes a stream only once `work` reports progress or returns
 * a stream, so quick answers and refusals keep their usual form and status.
 */
export async function replyWithProgress(
  reply: FastifyReply,
  signal: AbortSignal,
  work: (onProgress: (progress: Progress) => void) => unknown,
): Promise<FastifyReply> {
  let lines: JsonLines<ProgressLine> | undefined
  const begun = (): JsonLines<ProgressLine> => {
    if (!lines) {
      lines = new JsonLines()
      void reply.type(JSON_LINES_TYPE).send(lines)
    }
    return lines
  }
  const onProgress = (progress: Progress): void => {
    // A caller who reads slowly misses some progress, and loses nothing by it.
    if (!begun().writableNeedDrain) begun().send({ kind: 'progress', ...progress })
  }
  const heartbeat = setInterval(() => lines?.write('\n'), HEARTBEAT)
  try {
    const result = await work(onProgress)
    if (result instanceof Readable) await sendParts(result, begun(), signal)
    if (!lines) return reply.send(result)
    lines.send({ kind: 'result', result: result instanceof Readable ? undefined : result })
  } catch (error) {
    if (!lines) throw error
    lines.send({ kind: 'failure', ...reply.server.describeFailure(error, reply.request).error })
  } finally {
    clearInterval(heartbeat)
  }
  lines.end()
  return reply
}
