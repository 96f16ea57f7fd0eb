import type { FastifyReply } from 'fastify'
import type { Progress, ProgressLine } from '../../protocols/admin/operation.ts'
import { SECOND } from '../../protocols/time.ts'
import { JSON_LINES_TYPE, JsonLines } from '../http/json-lines.ts'

/** Clients and proxies give up on a silent response, so an empty line is sent during a long step. */
const HEARTBEAT = 15 * SECOND

/**
 * Answers a caller who accepts JSON lines. The response becomes a stream only once `work` reports progress, so quick
 * answers and refusals keep their usual form and status.
 */
export async function replyWithProgress(
  reply: FastifyReply,
  work: (onProgress: (progress: Progress) => void) => unknown,
): Promise<FastifyReply> {
  let lines: JsonLines<ProgressLine> | undefined
  const onProgress = (progress: Progress): void => {
    if (!lines) {
      lines = new JsonLines()
      void reply.type(JSON_LINES_TYPE).send(lines)
    }
    // A caller who reads slowly misses some progress, and loses nothing by it.
    if (!lines.writableNeedDrain) lines.send({ kind: 'progress', ...progress })
  }
  const heartbeat = setInterval(() => lines?.write('\n'), HEARTBEAT)
  try {
    const result = await work(onProgress)
    if (!lines) return reply.send(result)
    lines.send({ kind: 'result', result })
  } catch (error) {
    if (!lines) throw error
    lines.send({ kind: 'failure', ...reply.server.describeFailure(error, reply.request).error })
  } finally {
    clearInterval(heartbeat)
  }
  lines.end()
  return reply
}
