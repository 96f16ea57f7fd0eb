import { type Accumulator, accumulatorOf } from '../../../contracts/semantic/accumulators.ts'
import type { Aggregate } from '../../../contracts/semantic/definitions.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { type Backlog, isRevoked, LONG_HISTORY } from './backlog.ts'
import { eventsIn, type PastEvent, pastEventOf, type SubjectTimeRange } from './events.ts'
import { eventPages, laterThan, newestTime } from './long-history.ts'
import { type Contribution, contributionsTo, inOrder, loadRemainders, type Remainder } from './remainders.ts'
import type { LoadHint, RunningFeatures } from './running.ts'

/** Adds up one aggregate from a remainder, and from events that come in order a page at a time. */
class Total {
  readonly #state: Accumulator
  readonly #edge: number
  /** What the remainder has yet to add, the next one last. */
  readonly #remaining: Contribution[]

  constructor(
    readonly aggregate: Aggregate,
    end: number,
    remainder: Remainder | undefined,
  ) {
    this.#state = accumulatorOf(aggregate)
    this.#edge = end - (aggregate.windowMs ?? Infinity)
    this.#remaining = contributionsTo(aggregate, { history: [], remainder }, this.#edge).reverse()
  }

  add(history: readonly PastEvent[]): void {
    for (const each of contributionsTo(this.aggregate, { history }, this.#edge)) {
      this.#addRemainder(each)
      this.#state.add(each.value, each.time, each.count)
    }
  }

  finish(): Accumulator {
    this.#addRemainder()
    return this.#state
  }

  #addRemainder(upTo?: Contribution): void {
    for (
      let next = this.#remaining.at(-1);
      next && !(upTo && inOrder(next, upTo) > 0);
      next = this.#remaining.at(-1)
    ) {
      this.#state.add(next.value, next.time, next.count)
      this.#remaining.pop()
    }
  }
}

export interface TotalsRequest {
  subject: number
  /** The windows end where these features' do. */
  running: RunningFeatures
  aggregates: readonly Aggregate[]
  /** Only the events that arrived before this one count. */
  before: number
  backlog: Backlog | undefined
}

export type Totals = Map<Aggregate, Accumulator>

const startOf = ({ running, aggregates }: TotalsRequest): number =>
  Math.max(
    Number.MIN_SAFE_INTEGER,
    running.last - Math.max(...aggregates.map(({ windowMs }) => windowMs ?? Infinity)),
  )

/** Builds totals from what is stored. It never holds more than a page of any subject's events. */
export async function buildTotals(
  tx: Transaction,
  given: readonly TotalsRequest[],
): Promise<Map<number, Totals>> {
  const requests = given.filter(({ aggregates }) => aggregates.length > 0)
  const short = requests.filter(({ running }) => running.arrivals <= LONG_HISTORY)
  const histories = await eventsIn(
    tx,
    short.map((each): SubjectTimeRange => [each.subject, startOf(each), Number.MAX_SAFE_INTEGER]),
  )
  const remainders = await loadRemainders(
    tx,
    requests.flatMap(({ subject, running, aggregates }) =>
      aggregates.flatMap(({ meaning }): [number, string][] =>
        running.remainders?.has(meaning) ? [[subject, meaning]] : [],
      ),
    ),
  )

  const built = new Map<number, Totals>()
  for (const request of requests) {
    const { subject, running, aggregates, before, backlog } = request
    const totals = aggregates.map((aggregate) => new Total(aggregate, running.last, remainders.get(subject)))
    const add = (page: PastEvent[]): void => {
      const history = page.filter((event) => (event.arrival as number) < before && !isRevoked(backlog, event))
      for (const total of totals) total.add(history)
    }
    const whole = histories.get(subject)
    if (whole) add(whole)
    else
      for await (const page of eventPages(tx, subject, laterThan(startOf(request))))
        add(page.map(pastEventOf))
    built.set(subject, new Map(totals.map((total) => [total.aggregate, total.finish()])))
  }
  return built
}

/**
 * Gives the subjects who have a backlog the totals of all their events, with every window ending at `now`. Their
 * features must not be saved afterwards.
 */
export async function readThroughBacklogs(
  tx: Transaction,
  loaded: ReadonlyMap<number, RunningFeatures>,
  hints: ReadonlyMap<number, LoadHint>,
  now: number,
): Promise<void> {
  const requests: TotalsRequest[] = []
  for (const [subject, running] of loaded) {
    const backlog = running.takeBacklog()
    if (!backlog) continue
    const [before, { allows }] = [running.arrivals, hints.get(subject) as LoadHint]
    if (backlog.from < before || !running.hasWindowEnd) {
      running.discard()
      running.skipTo((await newestTime(tx, subject, before)) ?? now)
    }
    running.skipTo(now)
    requests.push({ subject, running, aggregates: running.lacking(allows), before, backlog })
  }
  for (const [subject, totals] of await buildTotals(tx, requests))
    for (const [aggregate, state] of totals) loaded.get(subject)?.adopt(aggregate, state)
}
