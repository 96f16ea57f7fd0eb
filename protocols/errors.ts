/**
 * What an error says about the request: `no` (invalid, refused, tampered), `usage` (asked wrongly) or
 * `unknown` (unreachable, incomplete, stale). The programs exit with 1, 2 and 3 for these.
 */
export type Answer = 'no' | 'usage' | 'unknown'

/** An expected failure, with a stable code for scripts and a message that says what to do next. */
export class PulseError extends Error {
  override readonly name = 'PulseError'

  constructor(
    readonly code: string,
    message: string,
    readonly answer: Answer = 'no',
  ) {
    super(message)
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}
