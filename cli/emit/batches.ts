import { MAX_BATCH_BYTES, MAX_BATCH_ITEMS } from '../../protocols/telemetry/batch.ts'
import { type EventFile, type EventFileLine, readEventFile } from './event-file.ts'

/** A batch is filled to a quarter of its limit, to leave room for what stamping and normalising add to each line. */
const BATCH_BYTES = MAX_BATCH_BYTES / 4

/**
 * Yields a file's items in batches. A pipe's lines never wait for more. The lines that have no item go to
 * `onFaulty`.
 */
export async function* batchesOf(
  input: EventFile,
  onFaulty: (lines: EventFileLine[]) => void,
): AsyncGenerator<EventFileLine[]> {
  let [batch, bytes]: [EventFileLine[], number] = [[], 0]
  function* flush(): Generator<EventFileLine[]> {
    if (batch.length > 0) yield batch
    ;[batch, bytes] = [[], 0]
  }
  try {
    for await (const lines of readEventFile(input)) {
      onFaulty(lines.filter(({ item }) => !item))
      for (const line of lines) {
        if (!line.item) continue
        if (batch.length === MAX_BATCH_ITEMS || bytes + line.size > BATCH_BYTES) yield* flush()
        batch.push(line)
        bytes += line.size
      }
      // A table's items are much longer than its rows, and `readEventFile` has already cut them to fit.
      if (input.size === undefined || input.stream.readableObjectMode) yield* flush()
    }
  } catch (error) {
    yield* flush()
    throw error
  }
  yield* flush()
}
