import type { FastifyReply } from 'fastify'
import type { Progress, ProgressLine } from '../../protocols/admin/operation.ts'
import { JSON_LINES_TYPE, JsonLines } from '../http/json-lines.ts'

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
  try {
    const result = await work(onProgress)
    if (!lines) return reply.send(result)
    lines.send({ kind: 'result', result })
  } catch (error) {
    if (!lines) throw error
    lines.send({ kind: 'failure', ...reply.server.describeFailure(error, reply.request).error })
  }
  lines.end()
  return reply
}
