/** How far a gauge may rise and still be flat: memory in MiB, the rest in counts. */
export const SLACK = { heap: 2, rss: 24, handles: 10, files: 10, queue: 10, calls: 10, outbox: 20 }

export type Gauge = keyof typeof SLACK

const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] as number

/** Leaves out the first quarter as warm-up, and compares the medians of the second and the last. */
export function trendOf(gauge: Gauge, samples: number[]) {
  const quarter = Math.floor(samples.length / 4)
  const [early, late] = [median(samples.slice(quarter, 2 * quarter)), median(samples.slice(-quarter))]
  return { early, late, isFlat: late - early <= SLACK[gauge] }
}
