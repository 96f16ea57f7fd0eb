import { setImmediate } from 'node:timers/promises'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { Schedule } from '../../../contracts/rules/schedules.ts'
import type { Peer } from '../../../dht/peer.ts'
import { compileRules, type Rule } from '../../../policy/rule-set.ts'
import type { Id } from '../../../protocols/canonical.ts'
import type { Downtime } from '../../../protocols/downtime.ts'
import { messageOf } from '../../../protocols/errors.ts'
import type { Pointer } from '../../../protocols/records/pointer.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import type { Log } from '../../../protocols/runtime/log.ts'
import { type Clock, instant } from '../../../protocols/time.ts'
import { tookEffect } from '../../../protocols/trust/channel.ts'
import { transactionWithFeatures } from '../../events/features/read-ahead.ts'
import { featuresAt } from '../../events/features/store.ts'
import { lockPage, type Subject, sandboxOf } from '../../people/subjects/subjects.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { DecisionTimings, issueDecisions } from './issue.ts'
import type { Decision, DecisionTrigger } from './plan.ts'
import { scheduleRuns } from './tables.ts'
import { decisionTailEvent, type TailFeed } from './tail-feed.ts'

const PAGE = 500

/**
 * The clock is polled because it may jump, which a timer would miss. A poll with nothing due costs no query.
 */
export const POLL_MS = 250

/** What a background job needs in order to work on each channel that central follows. */
export interface BackgroundContext {
  database: Database
  peer: Peer
  /** The channels that central acts on. The others run in their sandboxes. */
  channels: string[]
  bundleOf(channel: string, now: number): Promise<Bundle | undefined>
  mayAct(): boolean
  clock: Clock
  log: Log
}

interface SchedulerInit extends BackgroundContext {
  questions: Questions
  bundleNamed(id: Id): Promise<Bundle | undefined>
  recordAuthority(): Promise<void>
  feed: TailFeed
  metrics: { lateTriggers: { note(byRule: DecisionTimings['late']): void } }
}

/** Tells when central could not run schedules. */
interface OutageSource {
  load(): Promise<void>
  downtime(channels: string[], now: number): Downtime
}

/** One run of a schedule's rules. */
interface ScheduleRun {
  channel: string
  sandbox: string
  bundle: Bundle
  schedule: Schedule
  dueAt: number
  /**
   * Returns the bundle that was in force at an earlier time. During a halt, that is the last one before the
   * halt.
   */
  bundleAt(time: number): Promise<Bundle | undefined>
  downtime: Downtime
  now: number
}

/** Returns the contract that was in force at a time. During a halt, that is the last one before the halt. */
export function contractAt(history: readonly { payload: Pointer }[], time: number): Id | undefined {
  const pointers = tookEffect(
    history.map(({ payload }) => payload),
    time,
  )
  return pointers.flatMap(({ current_contract }) => current_contract ?? [])[0]
}

/**
 * Returns the bundle with only the rules that were already on the schedule when the run was due. A newer rule
 * does not catch up on that run.
 */
export function dueUnder(bundle: Bundle, earlier: Bundle | undefined, key: string): Bundle {
  if (earlier?.id === bundle.id) return bundle
  const wasDue = ({ id, event }: Rule): boolean =>
    event === key && Boolean(earlier?.rules.all.some((each) => each.id === id && each.event === key))
  return { ...bundle, rules: compileRules(bundle.rules.all.filter(wasDue)) }
}

/**
 * Decides for the next page of subjects, and says whether there is more to do. The run's cursor commits with
 * the decisions, so whichever replica or restart takes the next page, nobody is visited twice.
 */
async function runPage(
  tx: Transaction,
  { channel, sandbox, bundle, schedule, dueAt, bundleAt, downtime, now }: ScheduleRun,
  timings: DecisionTimings,
): Promise<{ hasMore: boolean; decisions: Decision[] }> {
  const { key } = schedule
  await tx.exclusive(`${channel} ${key}`)
  const [last] = await tx.find(scheduleRuns, ['channel', 'schedule'], [[channel, key]])
  // An unfinished run is continued first, or the last subjects might never be reached.
  const isResumed = last !== undefined && last.after_subject !== null
  const due_at = isResumed ? last.due_at : dueAt
  const due = dueUnder(bundle, await bundleAt(due_at), key)
  if (!isResumed && (dueAt <= (last?.due_at ?? -Infinity) || !due.rules.byEvent.has(key)))
    return { hasMore: false, decisions: [] }

  const { subjects, next } = await lockPage(tx, last?.after_subject ?? 0, PAGE, sandbox)
  // Only the latest run has an outage deducted from its lateness, so that nobody gets the decisions of two
  // runs at once.
  const waited_ms = (due_at === dueAt && downtime.since(due_at)) || undefined
  const event = { type: key, emitted_at: due_at, waited_ms, fields: {} }
  const eventId = `${key} ${instant(due_at)}`
  const triggers = new Map<Subject, DecisionTrigger[]>()
  for (const { of, features, subject, consent } of await featuresAt(tx, bundle, subjects, now))
    triggers.set(of, [{ event, eventId, features, subject, consent, purposes: [], revoked: [] }])
  await tx.insert(scheduleRuns, [{ channel, schedule: key, due_at, after_subject: next ?? null }], 'replace')
  const decisions = await issueDecisions(tx, due, triggers, now, sandbox, timings)
  return { hasMore: next !== undefined || due_at < dueAt, decisions }
}

/** Runs the rules that have `on_schedule`. */
export class Scheduler {
  /** The last error, until a pass succeeds again. */
  failure: string | undefined
  /** For each channel and schedule, the last due time whose run is complete. */
  readonly #settled = new Map<string, number>()
  readonly #job: Job

  constructor(
    private readonly init: SchedulerInit,
    private readonly outages: OutageSource,
  ) {
    this.#job = new Job(
      () => this.#pass(),
      (error) => {
        const failure = messageOf(error) || String(error)
        if (failure !== this.failure) init.log.error({ error: failure }, 'cannot run scheduled rules')
        this.failure = failure
      },
    )
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  /** Runs one page of each schedule that is due. */
  async #pass(): Promise<number> {
    const { peer, bundleOf, recordAuthority, feed, metrics, clock } = this.init
    let hasMore = false
    for (const channel of peer.channels) {
      for (const key of (await bundleOf(channel, clock()))?.schedules.keys() ?? []) {
        const run = await this.#dueRunOf(channel, key)
        if (!run || this.#settled.get(`${channel} ${key}`) === run.dueAt) continue
        await recordAuthority()
        const timings = new DecisionTimings()
        const page = await transactionWithFeatures(this.init, (tx) => runPage(tx, run, timings))
        metrics.lateTriggers.note(timings.late)
        feed.publish(() => page.decisions.map((decision) => decisionTailEvent(channel, decision)))
        if (page.hasMore) hasMore = true
        else this.#settled.set(`${channel} ${key}`, run.dueAt)
        await setImmediate()
      }
    }
    this.failure = undefined
    return hasMore ? 0 : POLL_MS
  }

  /**
   * Returns a schedule's latest due run. It is called before every page, so that a halt or a new bundle takes
   * effect within a run.
   */
  async #dueRunOf(channel: string, key: string): Promise<ScheduleRun | undefined> {
    const { peer, channels, bundleOf, bundleNamed, mayAct, clock } = this.init
    await this.outages.load()
    const now = clock()
    const bundle = await bundleOf(channel, now)
    const { status, history } = peer.ledger.channel(channel, now)
    const schedule = bundle?.schedules.get(key)
    if (!bundle || !schedule || status === 'halted' || !mayAct()) return undefined
    const dueAt = schedule.latest(now)
    const bundleAt = async (time: number): Promise<Bundle | undefined> => {
      const id = contractAt(history, time)
      return id && bundleNamed(id)
    }
    const downtime = this.outages.downtime([channel], now)
    return dueAt === undefined
      ? undefined
      : { channel, sandbox: sandboxOf(channel, channels), bundle, schedule, dueAt, bundleAt, downtime, now }
  }
}
