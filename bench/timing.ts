import { pause, SECOND } from '../protocols/time.ts'

export const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index))

export const percentile = (values: number[], rank: number): number =>
  values.toSorted((a, b) => a - b)[Math.ceil((rank * values.length) / 100) - 1] as number

/** In milliseconds. */
export async function timed(work: () => unknown): Promise<number> {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** The milliseconds of each of `count` calls, made one after another. */
export async function inTurn(count: number, call: (index: number) => unknown): Promise<number[]> {
  const durations: number[] = []
  for (let index = 0; index < count; index++) durations.push(await timed(() => call(index)))
  return durations
}

/**
 * Starts each call when it is due, answered or not, and times it from then. So a stall counts against every
 * call that it held up. Node's timers add up to a millisecond.
 */
export async function atRate(
  perSecond: number,
  count: number,
  call: (index: number) => unknown,
): Promise<number[]> {
  const start = performance.now()
  const calls: Promise<number>[] = []
  for (let index = 0; index < count; index++) {
    const due = start + (index * SECOND) / perSecond
    while (performance.now() < due) await pause(due - performance.now())
    calls.push(timed(() => call(index)).then(() => performance.now() - due))
  }
  return Promise.all(calls)
}
