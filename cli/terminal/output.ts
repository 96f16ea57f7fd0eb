/**
 * Escapes control characters, so that text from files and peers cannot control the terminal or reorder what a signer
 * reads.
 */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
  })
}

/**
 * A command's output. Results go to standard output, as text or as one JSON object on each line. Everything else goes
 * to standard error.
 */
export class Output {
  constructor(readonly json: boolean) {}

  /** Prints `value` as JSON under `--json`, and otherwise prints `text`, which by default has a line for each key. */
  result(value: object, text: string = aligned(value)): void {
    process.stdout.write(`${this.json ? JSON.stringify(value) : printable(text)}\n`)
  }

  note(text: string): void {
    process.stderr.write(`${printable(text)}\n`)
  }
}

export function aligned(value: object): string {
  const entries = Object.entries(value).filter(([, item]) => item !== undefined)
  const width = Math.max(...entries.map(([key]) => key.length))
  return entries
    .map(([key, item]) => `${key.padEnd(width)}  ${typeof item === 'string' ? item : JSON.stringify(item)}`)
    .join('\n')
}
