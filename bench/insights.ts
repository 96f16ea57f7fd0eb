import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { headcount } from '../central/analytics/insights/disclosure.ts'
import { dateOf, startOfDay, startOfWeek } from '../central/analytics/insights/period.ts'
import { compileBundle } from '../contracts/compile.ts'
import type { AdminClient } from '../protocols/admin/client.ts'
import { COMPUTE_COHORTS, COMPUTE_METRICS } from '../protocols/admin/events.ts'
import { REPORT_EXPERIMENT } from '../protocols/admin/experiments.ts'
import { ATTRIBUTION, FUNNEL, RETENTION } from '../protocols/admin/insights.ts'
import { DAY, instant } from '../protocols/time.ts'
import { EXPERIMENT, EXPERIMENT_DAYS, insightBundleFiles } from './insight-bundle.ts'
import { openPlainStore, type PlainStore } from './insights-baseline.ts'
import { type Row, rounded } from './measure.ts'
import { randomFrom } from './rule-set.ts'
import { Shop } from './shop.ts'
import { percentile, timed } from './timing.ts'

const [PEOPLE, EVENTS, DAYS] = [100_000, 1_000_000, 80]
const LOAD_STEP = 50_000
const STEPS = ['shop.viewed', 'shop.carted', 'shop.ordered'] as const

/** Half are views, a fifth carts and the rest orders. Each is about a customer who is picked at random. */
async function sendEvents(shop: Shop, start: number): Promise<void> {
  const random = randomFrom(3)
  for (let sent = 0; sent < EVENTS; sent += LOAD_STEP) {
    const events = shop.events(LOAD_STEP).map(({ fields }, index) => {
      const kind = random()
      return {
        identity: `customer-${Math.floor(random() * PEOPLE)}`,
        event_type: STEPS[Number(kind >= 0.5) + Number(kind >= 0.7)],
        event_id: randomUUID(),
        emitted_at: instant(start + Math.floor(((sent + index) / EVENTS) * DAYS * DAY)),
        fields,
      }
    })
    await shop.send(events)
  }
}

/** Exposes everyone at some time in the past. Ingest cannot, since it dates an exposure by its own clock. */
export function exposeEveryone(shop: Shop, start: number, days: number): void {
  const run = compileBundle(insightBundleFiles()).experiments.get(EXPERIMENT)?.run
  const sqlite = new Sqlite(join(shop.central.dir, 'central.sqlite'))
  sqlite
    .prepare(`insert or ignore into experiment_exposures (run, subject, variant, bucket, weights, purpose, exposed_at)
      select ?, key, iif(key % 2, 'control', 'offer'), 0, '[0.5,0.5]', 'experiments', ? + key * 7919 % ? * ?
      from subjects`)
    .run(run, BigInt(start), BigInt(days * 24), BigInt(DAY / 24))
  sqlite.close()
}

/** Asks Pulse, and returns the function that asks the baseline and compares the two answers. */
type Contest = () => Promise<() => void>

export function contestsOf(
  admin: Pick<AdminClient, 'call'>,
  plain: PlainStore,
  start: number,
): Record<string, Contest> {
  const [from, to] = [startOfDay(start), startOfDay(Date.now()) + DAY]
  const period = { from: dateOf(from), to: dateOf(to - DAY) }
  return {
    async funnel() {
      const { steps } = await admin.call(FUNNEL, { ...period, steps: [...STEPS], within_days: 7 })
      const people = steps.map((step) => step.people)
      return () => assert.deepEqual(people, plain.funnel(from, to, 7 * DAY).map(headcount))
    },
    async retention() {
      const { rows } = await admin.call(RETENTION, { ...period, start: STEPS[0], intervals: 12 })
      return () => {
        const counts = new Map(
          plain.retention(startOfWeek(from)).map(([row, later, people]) => [`${row} ${later}`, people]),
        )
        assert(rows.length > 10)
        for (const [row, { people, returned }] of rows.entries())
          for (const [later, shown] of [people, ...returned.map((each) => each.people)].entries())
            assert.equal(shown, headcount(counts.get(`${row} ${later}`) ?? 0))
      }
    },
    async attribution() {
      const question = { ...period, dimension: 'first_country', conversion: STEPS[2], within_days: 30 }
      const { rows } = await admin.call(ATTRIBUTION, question)
      return () =>
        assert.deepEqual(
          rows.map(({ value, people, converted }) => [value, people, converted]).sort(),
          plain
            .attribution(from, to, 30 * DAY)
            .map(([value, ...counts]) => [value, ...counts.map(headcount)]),
        )
    },
    async experiment() {
      const { as_of, metrics } = await admin.call(REPORT_EXPERIMENT, { id: EXPERIMENT })
      return () => {
        const variants = plain.experiment(Date.parse(as_of), EXPERIMENT_DAYS * DAY)
        const returns = plain.guardrail(Date.parse(as_of), EXPERIMENT_DAYS * DAY)
        assert.equal(variants.length * metrics.length, 6)
        for (const [variant, [people, ...means]] of variants.entries()) {
          const [watched, total] = (returns[variant] ?? []).slice(-6) as [number, number]
          assert.equal(metrics[2]?.variants[variant]?.people, watched)
          assert.equal(metrics[2]?.variants[variant]?.mean, total / watched)
          for (const [index, metric] of metrics.slice(0, 2).entries()) {
            assert.equal(metric.variants[variant]?.people, people)
            assert(Math.abs(Number(metric.variants[variant]?.mean) / Number(means[index]) - 1) < 1e-9)
          }
        }
      }
    },
    async metrics() {
      const { as_of, metrics } = await admin.call(COMPUTE_METRICS)
      const values = metrics.map(({ value }) => value)
      return () => assert.deepEqual(values, plain.metrics(Date.parse(as_of)))
    },
    async cohorts() {
      const { as_of, cohorts } = await admin.call(COMPUTE_COHORTS)
      const sizes = cohorts.toSorted((a, b) => (a.cohort < b.cohort ? -1 : 1)).map(({ members }) => members)
      return () => assert.deepEqual(sizes, plain.cohorts(Date.parse(as_of)))
    },
  }
}

export async function crowdedShop(start: number): Promise<Shop> {
  const shop = await Shop.open({ people: PEOPLE, files: insightBundleFiles() })
  await sendEvents(shop, start)
  exposeEveryone(shop, start, DAYS)
  return shop
}

/** Each round asks all six questions. The row has the times of the one that has done worst in the rounds so far. */
export const insights: Row = {
  name: 'insights',
  unit: 'ms for the worst of six questions, with a million events stored',
  baseline: 'SQL for the same answer, on a plain indexed table',
  isDuration: true,
  atLeast: 0.7,
  aim: 2,
  rounds: 5,
  async setup() {
    const start = Date.now() - DAYS * DAY
    const shop = await crowdedShop(start)
    const plain = openPlainStore(join(shop.dir, 'plain.sqlite'), join(shop.central.dir, 'central.sqlite'))
    const contests = Object.entries(contestsOf(shop.admin, plain, start)).map(([name, ask]) => {
      return { name, ask, pulse: 0, baseline: 0, ratios: [] as number[] }
    })
    const worst = () =>
      contests.reduce((a, b) => (percentile(a.ratios, 50) <= percentile(b.ratios, 50) ? a : b))
    return {
      async pulse() {
        for (const contest of contests) {
          const startedAt = performance.now()
          const check = await contest.ask()
          contest.pulse = performance.now() - startedAt
          contest.baseline = await timed(check)
          contest.ratios.push(contest.baseline / contest.pulse)
        }
        return worst().pulse
      },
      baseline: async () => worst().baseline,
      figures: () =>
        Object.fromEntries(
          contests.flatMap(({ name, pulse, baseline }) => [
            [`${name}_ms`, pulse],
            [`${name}_ratio`, rounded(baseline / pulse)],
          ]),
        ),
      close() {
        plain.close()
        return shop.stop()
      },
    }
  },
}
