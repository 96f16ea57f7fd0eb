import { isDeepStrictEqual } from 'node:util'
import type { Bundle } from '../../../contracts/bundle.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { DAY, HOUR, instant } from '../../../protocols/time.ts'
import type { Core } from '../../core.ts'
import { type BackgroundContext, POLL_MS } from '../../decisions/engine/scheduler.ts'
import { transactionWithFeatures } from '../../events/features/read-ahead.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { cohortMembers, cohortRuns, messageRow } from '../cohort-members.ts'
import { maySend } from '../dispatch/preflight.ts'
import { actionAcks, NOBODY, outbox } from '../outbox.ts'
import { cohortNamed } from './membership.ts'
import { FIND_DIFFERENCES, reconcile, type SyncState } from './reconcile.ts'

/** A run rests between its steps, so that it takes at most a quarter of the time. */
const REST_FACTOR = 3
const DUE_AT_ONCE = 250
const ACK_LIFETIME = 30 * DAY

type Run = Row<typeof cohortRuns>
type Sync = Pick<SyncState, 'channel' | 'cohort' | 'bundle'>
type Sources = BackgroundContext & Pick<Core, 'questions' | 'recoveredAt' | 'recordAuthority'>

async function lockRun(tx: Transaction, { channel, cohort }: Sync): Promise<Run | undefined> {
  await tx.exclusive(`cohort ${channel} ${cohort}`)
  return (await tx.find(cohortRuns, ['channel', 'cohort'], [[channel, cohort]]))[0]
}

const membersOf = (tx: Transaction, { channel, cohort }: Sync) =>
  tx
    .on(cohortMembers)
    .selectFrom('cohort_members')
    .select('subject')
    .where('channel', '=', channel)
    .where('cohort', '=', cohort)

function newRun(
  { channel, cohort, bundle }: Sync,
  last: Run | undefined,
  resyncAt: number,
  now: number,
): Run {
  return {
    ...{ channel, cohort, contract_id: bundle.id, began_at: now, after_subject: 0 },
    resync_at: Math.max(resyncAt, last?.resync_at ?? 0),
    announced_at: last?.announced_at ?? 0,
  }
}

/** Tells webhooks who enters and leaves the cohorts that the bundles in force sync. */
export class CohortSyncer {
  /** The last error, until a pass succeeds again. */
  failure: string | undefined
  readonly #job: Job
  /** The bundles under which there was last found to be nothing to sync. */
  #idleUnder: string | undefined
  /** No run takes a step before this time of `performance.now()`. */
  #restUntil = 0

  constructor(private readonly core: Sources) {
    this.#job = new Job(
      (signal) => this.#pass(signal),
      (error) => {
        const failure = messageOf(error) || String(error)
        if (failure !== this.failure) core.log.error({ error: failure }, 'cannot sync a cohort')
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

  /** Has every member sent again, and returns the time that all those messages will be at or after. */
  resync(sync: Sync): Promise<number> {
    const { database, clock } = this.core
    if (!cohortNamed(sync.bundle, sync.cohort).sync)
      throw new PulseError('not_found', `the cohort ${sync.cohort} has no "sync" in the bundle in force`)
    return database.transaction(async (tx) => {
      const last = await lockRun(tx, sync)
      const run = newRun(sync, last, Math.max(clock(), last?.resync_at ?? 0) + 1, clock())
      await tx.insert(cohortRuns, [run], 'replace')
      return run.resync_at
    })
  }

  async #pass(signal: AbortSignal): Promise<number> {
    const { database, channels, bundleOf, clock } = this.core
    if (!maySend(this.core)) return POLL_MS
    const bundles = new Map<string, Bundle>()
    for (const channel of channels) {
      const bundle = await bundleOf(channel, clock())
      if (bundle) bundles.set(channel, bundle)
    }
    const ids = Array.from(bundles.values(), ({ id }) => id).join()
    if (ids === this.#idleUnder) return POLL_MS

    const runs = await database.transaction((tx) =>
      tx.on(cohortRuns).selectFrom('cohort_runs').selectAll().execute(),
    )
    const syncs = [...bundles].flatMap(([channel, bundle]) => {
      const declared = [...bundle.cohorts.values()].flatMap(({ name, sync }) => (sync ? name : []))
      const begun = runs.flatMap((run) => (run.channel === channel ? run.cohort : []))
      return Array.from(new Set([...declared, ...begun]), (cohort) => ({ channel, cohort, bundle }))
    })
    this.#idleUnder = syncs.length === 0 ? ids : undefined

    const startedAt = performance.now()
    const isResting = startedAt < this.#restUntil
    let hasMore = false
    for (const sync of syncs) {
      const last = runs.find(({ channel, cohort }) => channel === sync.channel && cohort === sync.cohort)
      if (last) await this.#recheck(sync, last)
      if (!isResting && (await this.#step(sync, last, signal))) hasMore = true
    }
    this.failure = undefined
    if (hasMore) this.#restUntil = performance.now() + (performance.now() - startedAt) * REST_FACTOR
    return hasMore || isResting
      ? Math.min(POLL_MS, Math.max(0, this.#restUntil - performance.now()))
      : POLL_MS
  }

  /** Looks at the members who cannot wait for the next run, such as those who have revoked a purpose. */
  #recheck(sync: Sync, { resync_at: resyncAt }: Run): Promise<void> {
    const { clock } = this.core
    return transactionWithFeatures(this.core, async (tx) => {
      const due = await membersOf(tx, sync).where('is_due', '=', 1).limit(DUE_AT_ONCE).execute()
      const keys = due.map(({ subject }) => subject)
      if (keys.length > 0) await reconcile(tx, keys, { ...sync, resyncAt, now: clock() })
    })
  }

  /** Returns the run to go on with or to begin, if any. An unfinished run goes on, so that it reaches everyone. */
  #dueRun(sync: Sync, last: Run | undefined, now: number): Run | undefined {
    // A restored central has forgotten what it sent after the backup.
    const resyncAt = Math.max(0, this.core.recoveredAt() + 1)
    if (!last || last.resync_at < resyncAt) return newRun(sync, last, resyncAt, now)
    if (last.after_subject !== null) return last
    const schedule = sync.bundle.cohorts.get(sync.cohort)?.sync?.schedule
    const dueAt = schedule ? (schedule.latest(now) ?? 0) : now - HOUR
    // A run that seems to have begun in the future did so by a clock that has since been corrected.
    const isDue = last.contract_id !== sync.bundle.id || last.began_at < dueAt || last.began_at > now + HOUR
    return isDue ? newRun(sync, last, resyncAt, now) : undefined
  }

  /** Takes a run's next step, and says whether there are more. Of replicas that take the same step, one counts. */
  async #step(sync: Sync, last: Run | undefined, signal: AbortSignal): Promise<boolean> {
    const { questions, recordAuthority, clock } = this.core
    const run = this.#dueRun(sync, last, clock())
    if (!run) return false
    const state = { ...sync, resyncAt: run.resync_at }
    const search = { ...state, now: clock(), after: run.after_subject ?? 0 }
    const { keys, next } = await questions.ask(FIND_DIFFERENCES, search, { signal })
    await recordAuthority()
    await transactionWithFeatures(this.core, async (tx) => {
      if (!isDeepStrictEqual(await lockRun(tx, sync), last)) return
      await tx.insert(cohortRuns, [{ ...run, after_subject: next ?? null }], 'replace')
      await reconcile(tx, keys, { ...state, now: clock() })
      if (next === undefined) await this.#finish(tx, sync, run)
    })
    return next !== undefined
  }

  async #finish(tx: Transaction, sync: Sync, run: Run): Promise<void> {
    const now = this.core.clock()
    if (run.announced_at < run.resync_at) {
      const params = { before: instant(run.resync_at) }
      await tx.insert(outbox, [messageRow('resynced', { ...sync, subject: NOBODY }, params, now)])
      await tx.insert(cohortRuns, [{ ...run, after_subject: null, announced_at: run.resync_at }], 'replace')
    }
    await tx.remove(actionAcks, ['subject', ['recorded_at', '<']], [[NOBODY, now - ACK_LIFETIME]])
    if (sync.bundle.cohorts.get(sync.cohort)?.sync) return
    if (!(await membersOf(tx, sync).where('is_due', 'in', [0, 1]).limit(1).executeTakeFirst()))
      await tx.remove(cohortRuns, ['channel', 'cohort'], [[sync.channel, sync.cohort]])
  }
}
