/** Runs one round, checks its answers, and returns its rate or its duration. */
export type Side = () => Promise<number>

export interface Row {
  name: string
  unit: string
  /** What Pulse is compared with. */
  baseline: string
  /** The lowest ratio that is good enough. */
  atLeast?: number
  /** The ratio that is wanted. */
  aim?: number
  /** Set where less is better. */
  isDuration?: boolean
  rounds?: number
  /** For a baseline that is too slow to run in every round. It runs in the last ones. */
  baselineRounds?: number
  /** False where setting up has run the same code already. */
  warmsUp?: boolean
  fixture?: { release(): Promise<void> }
  /** `figures` gives other measures of the round that has just ended. */
  setup(): Promise<{
    pulse: Side
    baseline: Side
    figures?(): Record<string, number>
    close?(): Promise<void>
  }>
}

const ROUNDS = 7

function summarise(rates: number[]): { median: number; spread: number } {
  const sorted = rates.toSorted((a, b) => a - b)
  const median = sorted[sorted.length >> 1] as number
  return { median, spread: ((sorted.at(-1) as number) - (sorted[0] as number)) / median }
}

export const rounded = (value: number): number => Number(value.toPrecision(3))

export type Result = Awaited<ReturnType<typeof measure>>

/** The sides alternate after a warm-up round each, so that a busy machine slows both alike. */
export async function measure(row: Row) {
  const sides = await row.setup()
  const rates = { pulse: [] as number[], baseline: [] as number[] }
  const figures: Record<string, number>[] = []
  const { rounds = ROUNDS, baselineRounds = Infinity } = row
  try {
    for (let round = row.warmsUp === false ? 1 : 0; round <= rounds; round++) {
      for (const side of ['pulse', 'baseline'] as const) {
        if (side === 'baseline' && rounds - round >= baselineRounds) continue
        const rate = await sides[side]()
        if (round > 0) rates[side].push(rate)
      }
      if (round > 0) figures.push({ ...sides.figures?.() })
    }
  } finally {
    await sides.close?.()
  }
  const [pulse, baseline] = [summarise(rates.pulse), summarise(rates.baseline)]
  const medianOf = (name: string): number =>
    rounded(summarise(figures.flatMap((each) => each[name] ?? [])).median)
  return {
    name: row.name,
    unit: row.unit,
    pulse: rounded(pulse.median),
    baseline: rounded(baseline.median),
    pulse_spread: rounded(pulse.spread),
    baseline_spread: rounded(baseline.spread),
    ratio: rounded(row.isDuration ? baseline.median / pulse.median : pulse.median / baseline.median),
    at_least: row.atLeast,
    aim: row.aim,
    against: row.baseline,
    figures: Object.fromEntries(Object.keys(figures.at(-1) ?? {}).map((name) => [name, medianOf(name)])),
  }
}
