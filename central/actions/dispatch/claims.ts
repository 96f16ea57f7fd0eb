import { randomUUID } from 'node:crypto'
import { HOUR, SECOND } from '../../../protocols/time.ts'
import type { BackgroundContext } from '../../decisions/engine/scheduler.ts'
import type { OutageTracker } from '../../events/ingest/outages.ts'
import { readByKeys } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { NOBODY, type OutboxRow, outbox, withdrawalReasonOf } from '../outbox.ts'
import type { DeliveryResult } from './adapter.ts'
import { changeActions, type LockedAction, type OutboxChanges } from './changes.ts'
import type { TargetConfig, Targets } from './config.ts'
import { DevicelessSearch } from './deviceless-search.ts'
import { bundlesInForceOf, lacksApproval, maySend, reasonNotToSend } from './preflight.ts'
import { firstDueIn, type QueueKey, targetNameOf, yieldsToDevices } from './queues.ts'

/**
 * A claim lasts this much longer than its attempt's timeout, to allow for recording the result and for clocks
 * that differ.
 */
const CLAIM_MARGIN = 60 * SECOND
const LONGEST_RETRY_AFTER = 24 * HOUR

export interface ClaimsInit extends BackgroundContext {
  /** This node's peer id, which no other running process has. */
  replica: string
  targets: Targets
  outages: OutageTracker
}

/** Actions under one claim, with the results of those that have been attempted. */
export interface Round {
  claim: string
  /** How many actions were due. Some may have ended at their checks, or gone to another replica. */
  due: number
  /** Whether more may be due. */
  isFull: boolean
  claimed: LockedAction[]
  results: Map<string, DeliveryResult>
}

/** The wait before a retry starts at a second and doubles up to an hour, with a jitter of a quarter. */
const backoff = (attempts: number): number =>
  Math.min(HOUR, SECOND * 2 ** (attempts - 1)) * (0.75 + Math.random() / 2)

/** Checks and claims the due actions of one target, and records the results of their attempts. */
export class Claims {
  /**
   * The values that claiming overwrote, kept until the attempts begin. A round that fails before then must
   * not use up an attempt.
   */
  readonly #untried = new Map<string, Pick<OutboxRow, 'attempts' | 'unspent_key' | 'due_at'>>()
  readonly #deviceless = new DevicelessSearch()

  constructor(
    private readonly init: ClaimsInit,
    private readonly target: string,
    private readonly config: TargetConfig,
  ) {}

  /**
   * Records the results of the rounds in `sent`, and takes them out of it. The same transaction claims a round
   * of up to `size` actions from the queues.
   */
  async recordAndClaim(sent: Set<Round>, queues: QueueKey[] = [], size = 0): Promise<Round> {
    const { database, replica, clock } = this.init
    const finished = [...sent]
    const round: Round = {
      claim: `${replica} ${randomUUID()}`,
      due: 0,
      isFull: false,
      claimed: [],
      results: new Map(),
    }
    const check = size > 0 ? await this.#preflight() : undefined

    const claim = (locked: LockedAction, changes: OutboxChanges): void => {
      const { decision_id, state, attempts, unspent_key, due_at } = locked.row
      if (state !== 'pending' || due_at > clock()) return
      const obstacle = check?.(locked)
      if (obstacle === 'approval') changes.update(locked, { state: 'awaiting_approval', claim: null })
      else if (obstacle) changes.end(locked, ...obstacle)
      else {
        const lapsesAt = Math.ceil(clock() + this.config.timeout_seconds * SECOND + CLAIM_MARGIN)
        this.#untried.set(decision_id, { attempts, unspent_key, due_at })
        changes.update(locked, {
          claim: round.claim,
          due_at: lapsesAt,
          attempts: attempts + 1,
          unspent_key: null,
        })
        round.claimed.push(locked)
      }
    }
    const visit = (locked: LockedAction, changes: OutboxChanges): void => {
      const earlier = finished.find(({ results }) => results.has(locked.row.decision_id))
      if (earlier) this.#settle(locked, earlier, changes)
      else claim(locked, changes)
    }
    await database.transaction(async (tx) => {
      const due = check ? await this.#due(tx, queues, size) : []
      Object.assign(round, { due: due.length, isFull: due.length > 0 && due.length === size })
      await changeActions(
        tx,
        [...finished.flatMap(({ results }) => [...results.keys()]), ...due],
        clock(),
        visit,
      )
    })
    for (const each of finished) sent.delete(each)
    return round
  }

  /**
   * Repeats the checks for a round that was claimed while another was being sent, so that a revocation or an
   * erasure since then holds. It writes nothing, and so needs neither a lock nor the disk.
   */
  async passesAgain({ claim, claimed }: Round): Promise<boolean> {
    const check = await this.#preflight()
    if (!check) return false
    const ids = claimed.map(({ row }) => [row.decision_id])
    const keys = claimed.map(({ row }) => row.subject)
    const [rows, subjects] = await this.init.database.lookUp((tx) =>
      Promise.all([
        tx.find(outbox, ['decision_id'], ids, { columns: ['state', 'claim'] }),
        readByKeys(tx, keys),
      ]),
    )
    return (
      rows.filter((row) => row.state === 'pending' && row.claim === claim).length === claimed.length &&
      claimed.every(({ row, subject: before }) => {
        const subject = row.subject === NOBODY ? before : subjects.get(row.subject)
        return subject?.id === before.id && !check({ row, subject })
      })
    )
  }

  /** Notes that an action's attempt has begun. */
  noteTried({ row }: LockedAction): void {
    this.#untried.delete(row.decision_id)
  }

  /** Gives back the actions that were claimed and will not be attempted. */
  releaseUntried(): Promise<void> {
    return this.#release([...this.#untried.keys()])
  }

  /**
   * Releases all of this replica's claims, which a crash or a failed round has left. Other replicas must wait
   * for them to lapse, but this one knows that no attempt is running.
   */
  async releaseStrays(): Promise<void> {
    const { database, replica, targets, clock } = this.init
    const rows = await database.transaction((tx) =>
      tx
        .on(outbox)
        .selectFrom('outbox')
        .select(['decision_id', 'target', 'action_type'])
        .where('state', '=', 'pending')
        .where('due_at', '>', clock())
        .where('claim', 'like', `${replica} %`)
        .execute(),
    )
    const own = rows.filter((row) => targetNameOf(targets, row) === this.target)
    await this.#release([...this.#untried.keys(), ...own.map(({ decision_id }) => decision_id)])
  }

  async #release(ids: string[]): Promise<void> {
    const { database, replica, clock } = this.init
    if (ids.length === 0) return
    await database.transaction((tx) =>
      changeActions(tx, ids, clock(), (locked, changes) => {
        if (!locked.row.claim?.startsWith(replica)) return
        const untried = this.#untried.get(locked.row.decision_id)
        changes.update(locked, { claim: null, due_at: changes.now, ...untried })
      }),
    )
    this.#untried.clear()
  }

  async #due(tx: Transaction, queues: QueueKey[], size: number): Promise<string[]> {
    const now = this.init.clock()
    const heads = yieldsToDevices(this.config)
      ? await this.#deviceless.firstDue(tx, queues, size, now)
      : await firstDueIn(tx, 'pending', queues, size, now)
    return heads.map(({ decision_id }) => decision_id)
  }

  /** Returns the checks that come before an attempt, or nothing while all actions must wait. */
  async #preflight() {
    const { outages, channels, clock } = this.init
    const inForce = await bundlesInForceOf(this.init)
    if (!inForce || !maySend(this.init)) return undefined
    const downtime = outages.downtime(channels, clock())
    return (locked: LockedAction) => {
      const maxAge = this.config.max_age_hours * HOUR + downtime.since(locked.row.ready_at)
      const ending = reasonNotToSend(locked, inForce, maxAge, clock())
      return ending ?? (lacksApproval(locked, inForce) ? ('approval' as const) : undefined)
    }
  }

  /**
   * Records an attempt's result. A success counts whoever holds the claim by now, but a failure counts only
   * if this round still holds it.
   */
  #settle(locked: LockedAction, { claim, results }: Round, changes: OutboxChanges): void {
    const { row } = locked
    const result = results.get(row.decision_id) as DeliveryResult
    if (result.status === 'success') changes.end(locked, 'success', null)
    else if (row.claim !== claim) return
    else if (row.state === 'withdrawn') changes.end(locked, 'withdrawn', withdrawalReasonOf(row))
    else if (result.status !== 'retry') changes.end(locked, result.status, result.reason)
    else if (row.attempts >= this.config.max_attempts) changes.end(locked, 'failed', result.reason)
    else {
      const wait = Math.max(backoff(row.attempts), Math.min(result.notBeforeMs ?? 0, LONGEST_RETRY_AFTER))
      changes.update(locked, {
        claim: null,
        due_at: changes.now + Math.ceil(wait),
        last_error: result.reason,
      })
    }
  }
}
