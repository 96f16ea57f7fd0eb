import { setImmediate } from 'node:timers/promises'
import type { Problem } from '../../../daemon/role.ts'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOfBytes } from '../../../protocols/canonical.ts'
import type { PublicKey } from '../../../protocols/crypto/keys.ts'
import { SHORTEST_OUTAGE, type Span } from '../../../protocols/downtime.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import type { SealedBatch } from '../../../protocols/exchanges/delivery.ts'
import type { Batch } from '../../../protocols/telemetry/batch.ts'
import type { Outcome } from '../../../protocols/telemetry/receipt.ts'
import { SECOND } from '../../../protocols/time.ts'
import { DecisionTimings } from '../../decisions/engine/issue.ts'
import type { TailFeed } from '../../decisions/engine/tail-feed.ts'
import type { TokenCheck } from '../../people/devices/token-check.ts'
import type { IdentityClients } from '../../people/identity/callers.ts'
import type { Person } from '../../people/identity/identifiers.ts'
import type { Journal } from '../../people/identity/journal.ts'
import { REAL, sandboxOf } from '../../people/subjects/subjects.ts'
import { SamplingGaps } from '../features/sampling-gaps.ts'
import type { RetentionPolicies } from '../retention/policies.ts'
import { type AfterEarlierGroups, SubjectGone } from './apply-items.ts'
import { type ContractCache, later } from './contract-cache.ts'
import { LiveCounts } from './counts.ts'
import { validateItems } from './gateway/items.ts'
import type { GroupResult, PreparedBatch } from './group.ts'
import type { OutageTracker, OutageTrackerInit } from './outages.ts'
import { SenderClock } from './sender-clock.ts'
import type { BatchPosition } from './streams.ts'
import { SubjectCache } from './subject-cache.ts'
import { tailEventsOf } from './tail-events.ts'
import { writeGroup } from './write-group.ts'

/**
 * A group has enough items to share the cost of a commit, and few enough to keep the event loop responsive.
 */
const GROUP_ITEMS = 2000
export const MAX_WAITING_ITEMS = 100_000
/**
 * A failure is reported for this long. Edges retry within seconds, unless they have moved to another replica,
 * and then no later commit would clear it.
 */
const FAILURE_REPORTED_FOR = 30 * SECOND

/**
 * After this long, a sender that still waits for its receipts has signed its batches again or moved to
 * another relay.
 */
const SENDER_GONE_AFTER = 15 * SECOND

/** What a relay reports about a batch. It is not signed. */
export type RelayMetadata = Pick<SealedBatch, 'delay' | 'lost_from'> & { isVouchedFor: boolean }

/** A batch whose signature has been verified, or one of central's own. */
export interface Submission {
  batch: Batch
  /** The sender's key, which scopes its streams. Central's own batches have no signer and no stream. */
  signer?: PublicKey
  source: string
  /**
   * The person whom all the items are about. The items then need no `identity`, and any that they give is
   * ignored.
   */
  person?: Person
  isBackend?: boolean | undefined
  tokenCheck?: TokenCheck
  relayed?: RelayMetadata | undefined
}

interface QueuedSubmission extends Submission {
  answer(outcome: Outcome): void
}

export interface IngestWriterInit extends Pick<OutageTrackerInit, 'database' | 'clock' | 'log'> {
  outages: OutageTracker
  identity: Pick<IdentityClients, 'ingest'>
  journal: Journal | undefined
  contracts: ContractCache
  retention: RetentionPolicies
  /** The channels that central acts on. It dry-runs the others. */
  channels: string[]
  /** Says why nothing may be written, if so. */
  blocker(): Problem | undefined
  /** Says why only revocations may be written, if so. */
  restriction(): Problem | undefined
  recoveredAt(): number
  /** Puts the pointers and registries in force into the audit log, ahead of any decision under them. */
  recordAuthority(): Promise<void>
  feed: TailFeed
  metrics?: {
    batchAnswered(batch: Batch, outcome: Outcome, seconds: number): void
    groupCommitted(result: GroupResult, channel: string): void
  }
}

/** A group that is being written. `attempt` is the first try, and `done` also waits for any retries. */
interface GroupInFlight {
  /** Resolves once only the commit is left, or else when the group is done. */
  written: Promise<void>
  attempt: Promise<void>
  done: Promise<void>
}

/** Makes a group roll back and release its locks, which the retries of the previous group may need. */
class EarlierFailed extends Error {}

const atOnce: AfterEarlierGroups = (lock) => lock()

const weightOf = ({ batch }: Submission): number => batch.items.length + 1

/**
 * Returns a batch's position in its stream. The fingerprint covers only event ids and consent, because it
 * must hold nothing personal and fields may change with the contract.
 */
function positionOf(
  { batch: { stream, items, signed_at }, signer, relayed }: Submission,
  recoveredAt: number,
  now: number,
): BatchPosition | undefined {
  if (!stream) return undefined
  const marks = (items as ({ event_id?: unknown; consent?: unknown } | null)[]).map(
    (item) => item?.event_id ?? item?.consent,
  )
  return {
    ...stream,
    // The id is hashed, because a stream's row outlives an erasure and a device's key must not.
    id: idOfBytes(toUtf8(`${signer}/${stream.id}`)),
    fingerprint: idOfBytes(toUtf8(JSON.stringify(marks))),
    predatesRecovery: Date.parse(signed_at) <= recoveredAt,
    lostFrom: now - Date.parse(signed_at) >= SENDER_GONE_AFTER ? relayed?.lost_from : undefined,
  }
}

/** An unknown relay must not be able to backdate a batch, so only a vouched one's report corrects its times. */
function senderClockOf({ batch, relayed }: Submission, now: number): SenderClock {
  const { queued = 0, running = 0 } = relayed?.delay ?? {}
  const arrivedBy = relayed?.isVouchedFor ? now - running : now
  return new SenderClock(Date.parse(batch.signed_at), now, now - queued, arrivedBy)
}

/**
 * Returns the times for which a batch waited at a relay. Time in the queue counts only as far as the relay
 * and the batch's `signed_at` agree, so one wrong clock cannot invent any.
 */
function waitsAtRelay({ relayed }: Submission, sender: SenderClock, now: number): Span[] {
  if (!relayed?.delay) return []
  const { queued, cut_off } = relayed.delay
  if (queued < SHORTEST_OUTAGE && cut_off.length === 0) return []
  return [
    [Math.max(now - queued, sender.correct(sender.signedAt)), now],
    ...cut_off.map(([since, until]): Span => [now - since, now - until]),
  ]
}

/**
 * The one writer of ingest. It takes the waiting batches as a group, commits them, answers them and yields. A
 * second group starts once the first is committing, so that central prepares one while the database works on
 * the other. The second group stops before locking its subjects, and waits there for the first one's commit.
 */
export class IngestWriter {
  readonly counts = new LiveCounts()
  readonly #cache = new SubjectCache()
  #waiting: QueuedSubmission[] = []
  #weight = 0
  #draining: Promise<void> | undefined
  #last: GroupInFlight = { written: Promise.resolve(), attempt: Promise.resolve(), done: Promise.resolve() }
  #isStopping = false
  #failure: { message: string; at: number } | undefined

  constructor(private readonly init: IngestWriterInit) {}

  /** The last error, until a group commits again or none has failed for a while. */
  get failure(): string | undefined {
    const last = this.#failure
    return last && Math.abs(this.init.clock() - last.at) < FAILURE_REPORTED_FOR ? last.message : undefined
  }

  get depth(): number {
    return this.#waiting.length
  }

  /** How full the queue is, from 0 to 1. */
  get fill(): number {
    return this.#weight / MAX_WAITING_ITEMS
  }

  /** Batches are handled in the order of these calls. The promise resolves after the commit. */
  submit(submission: Submission): Promise<Outcome> {
    if (this.#isStopping || this.#weight > MAX_WAITING_ITEMS) {
      return Promise.resolve(later('busy', 'central is overloaded; try again shortly'))
    }
    this.#weight += weightOf(submission)
    const since = performance.now()
    return new Promise((resolve) => {
      const answer = (outcome: Outcome): void => {
        this.init.metrics?.batchAnswered(submission.batch, outcome, (performance.now() - since) / SECOND)
        resolve(outcome)
      }
      this.#waiting.push({ ...submission, answer })
      this.#draining ??= this.#drain()
    })
  }

  /** Finishes the groups that are being written, and tells the other senders to retry. */
  async stop(): Promise<void> {
    this.#isStopping = true
    for (const { answer } of this.#waiting.splice(0)) answer(later('stopping', 'central is stopping'))
    await this.#draining
    await this.#last.done
  }

  async #drain(): Promise<void> {
    for (await this.#gather(); this.#waiting.length > 0; await this.#gather()) {
      const earlier = this.#last
      this.#last = this.#begin(this.#takeGroup(), earlier)
      await Promise.all([earlier.done, this.#last.written])
    }
    this.#draining = undefined
  }

  /** Yields for as long as each turn of the event loop brings more batches, since they can share a commit. */
  async #gather(): Promise<void> {
    let before: number
    do {
      before = this.#weight
      await setImmediate()
    } while (before < this.#weight && this.#weight < GROUP_ITEMS)
  }

  #begin(group: QueuedSubmission[], earlier: GroupInFlight): GroupInFlight {
    const written = Promise.withResolvers<void>()
    const afterEarlierGroups: AfterEarlierGroups = async (lock) => {
      // `done` comes first in the race, so that a failure which has already been handled does not count.
      await Promise.race([earlier.done, earlier.attempt]).catch(() => Promise.reject(new EarlierFailed()))
      return lock()
    }
    const attempt = this.#write(group, afterEarlierGroups, written.resolve)
    const done = attempt.catch(async (error: unknown) => {
      await earlier.done
      await this.#recover(group, error)
    })
    return { written: Promise.race([written.promise, done]), attempt, done }
  }

  /** Takes the next group from the queue. All its batches are of one channel, and so of one bundle. */
  #takeGroup(): QueuedSubmission[] {
    const channel = this.#waiting[0]?.batch.channel
    const group: QueuedSubmission[] = []
    let weight = 0
    this.#waiting = this.#waiting.filter((each) => {
      if (weight >= GROUP_ITEMS || each.batch.channel !== channel) return true
      weight += weightOf(each)
      group.push(each)
      return false
    })
    this.#weight -= weight
    return group
  }

  #writeAlone(group: QueuedSubmission[]): Promise<void> {
    return this.#write(group, atOnce).catch((error: unknown) => this.#recover(group, error))
  }

  async #recover(group: QueuedSubmission[], error: unknown): Promise<void> {
    if (error instanceof EarlierFailed || error instanceof SubjectGone) return this.#writeAlone(group)
    const failure = messageOf(error) || String(error)
    if (failure !== this.failure) this.init.log.error({ error: failure }, 'cannot ingest')
    this.#failure = { message: failure, at: this.init.clock() }
    if (error instanceof PulseError && error.answer === 'unknown') {
      for (const each of group)
        each.answer(later(error.code, 'central cannot accept events at the moment; try again later'))
      return
    }
    // If the database still answers, one batch may be the cause. Each is then retried alone, so that it does
    // not fail the others.
    const oneByOne =
      group.length > 1 && (await this.init.database.transaction(async () => true).catch(() => false))
    for (const each of group) {
      if (oneByOne && !this.#isStopping) await this.#writeAlone([each])
      else each.answer(later('unavailable', 'central cannot write to its database'))
    }
  }

  async #write(
    group: QueuedSubmission[],
    afterEarlierGroups: AfterEarlierGroups,
    onWritten?: () => void,
  ): Promise<void> {
    const { database, identity, journal, contracts, outages, channels, blocker, clock } = this.init
    await outages.load()
    const now = clock()
    const { channel } = (group[0] as QueuedSubmission).batch
    const available = await contracts.contractsOf(channel, now)
    const [blocked, restricted] = [blocker(), this.init.restriction()]
    const downtime = outages.downtime([channel], now)

    const taken: (PreparedBatch & Pick<QueuedSubmission, 'answer'>)[] = []
    for (const each of group) {
      const { batch, source, person, isBackend, tokenCheck, answer } = each
      const found = batch.contract_id === null ? undefined : await available.versionFor(batch.contract_id)
      const [version, refusal] = found && 'reason' in found ? [undefined, found] : [found, undefined]
      if (blocked) answer(later(blocked.code, blocked.message))
      else if (restricted && batch.contract_id !== null) answer(later(restricted.code, restricted.message))
      else if (refusal?.status === 'later') answer(refusal)
      else {
        const sender = senderClockOf(each, now)
        const items = validateItems(batch, {
          ...{ version, current: available.current, source, person, isBackend, tokenCheck, sender, now },
          downtime: downtime.with(waitsAtRelay(each, sender, now)),
        })
        taken.push({
          source,
          position: positionOf(each, this.init.recoveredAt(), now),
          items,
          refusal,
          answer,
        })
      }
    }
    if (taken.length === 0) return
    await this.init.recordAuthority()
    const sandbox = sandboxOf(channel, channels)
    const real = sandbox === REAL ? undefined : await contracts.contractsOf(channels[0] as string, now)
    const tasks: (() => void)[] = []
    const context = {
      cache: this.#cache,
      afterCommit: (task: () => void) => void tasks.push(task),
      bundle: available.current,
      realBundle: real?.current,
      channel,
      sandbox,
      identities: identity.ingest,
      journal,
      retention: this.init.retention,
      recoveredAt: this.init.recoveredAt(),
      now,
      gaps: new SamplingGaps(),
      timings: new DecisionTimings(),
      afterEarlierGroups,
    }
    this.#cache.noteRecovery(this.init.recoveredAt())
    const result = await this.#cache.transaction(database, (tx) => writeGroup(tx, taken, context), onWritten)
    for (const task of tasks) task()
    this.#failure = undefined
    for (const [index, { answer }] of taken.entries()) answer(result.outcomes[index] as Outcome)
    this.counts.add(result, channel, now)
    this.init.metrics?.groupCommitted(result, channel)
    this.init.feed.publish(() => tailEventsOf(result, channel, now))
  }
}
