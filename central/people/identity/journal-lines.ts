import { open } from 'node:fs/promises'

const CHUNK = 1 << 20
const NEWLINE = 0x0a

/** Finds the lines of a file that contain any of the texts, without parsing one. Each is given by its offsets. */
export async function linesWith(file: string, texts: string[]): Promise<[start: number, end: number][]> {
  const found: [number, number][] = []
  const chunk = Buffer.allocUnsafe(CHUNK)
  const handle = await open(file)
  try {
    for (let position = 0, isOver = false; !isOver; ) {
      const { bytesRead } = await handle.read(chunk, 0, CHUNK, position)
      isOver = bytesRead < CHUNK
      // A line that the chunk cuts short is read again with the next one.
      const lines = chunk.subarray(0, isOver ? bytesRead : chunk.lastIndexOf(NEWLINE) + 1 || CHUNK)
      for (const text of texts) {
        for (let at = lines.indexOf(text); at >= 0; ) {
          const next = lines.indexOf(NEWLINE, at)
          const end = next < 0 ? lines.length : next
          found.push([position + lines.lastIndexOf(NEWLINE, at) + 1, position + end])
          at = lines.indexOf(text, end)
        }
      }
      position += lines.length
    }
  } finally {
    await handle.close()
  }
  return found
}

/** Overwrites with empty lines those that contain any of the texts. Appending to the file may go on meanwhile. */
export async function blankLinesWith(file: string, texts: string[]): Promise<void> {
  const lines = await linesWith(file, texts)
  if (lines.length === 0) return
  const handle = await open(file, 'r+')
  try {
    for (const [start, end] of lines) await handle.write('\n'.repeat(end - start), start)
    await handle.datasync()
  } finally {
    await handle.close()
  }
}
