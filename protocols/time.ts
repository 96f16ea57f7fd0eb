import * as z from 'zod/mini'

export const SECOND = 1000
export const MINUTE = 60 * SECOND
export const HOUR = 60 * MINUTE
export const DAY = 24 * HOUR

/** How far ahead of ours another machine's clock may be. */
export const CLOCK_TOLERANCE = MINUTE

/** Whether a time can only have come from a clock that was wrong, ours or another's. */
export const isAhead = (time: number, now: number): boolean => time > now + CLOCK_TOLERANCE

/** Milliseconds since 1970. Passed in everywhere, so that tests move time instead of waiting for it. */
export type Clock = () => number

/** A time in a signed record. It has one spelling, `2026-01-31T12:00:00.000Z`. */
export const Instant = z.iso.datetime({ precision: 3 })

/** A time that a person or another program wrote: RFC 3339, with any offset. */
export const Rfc3339 = z.iso.datetime({
  offset: true,
  error: 'expected a time with its zone, such as 2026-01-31T12:00:00Z',
})

export function instant(time: number): string {
  return new Date(time).toISOString()
}

/** Waits in real time, and returns early once `signal` aborts. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve()
    const end = (): void => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', end)
      resolve()
    }
    const timer = setTimeout(end, milliseconds)
    signal?.addEventListener('abort', end)
  })
}

/** The wait before attempt `failures + 1`: doubling from `first`, with jitter so that peers spread out. */
export function backoff(failures: number, limit: number, first = 100): number {
  return Math.min(limit, first * 2 ** failures) * (0.5 + Math.random() / 2)
}
