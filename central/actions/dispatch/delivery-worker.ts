import { setMaxListeners } from 'node:events'
import { messageOf } from '../../../protocols/errors.ts'
import { instant, SECOND } from '../../../protocols/time.ts'
import { POLL_MS } from '../../decisions/engine/scheduler.ts'
import type { IdentityClients } from '../../people/identity/callers.ts'
import type { DeliveryAdapter, DeliveryResult, PrepareRound, SendAttempt } from './adapter.ts'
import type { LockedAction } from './changes.ts'
import { Claims, type ClaimsInit, type Round } from './claims.ts'
import type { TargetConfig } from './config.ts'
import { networkFailureOf } from './http.ts'
import { maySend } from './preflight.ts'
import { type QueueKey, queuesIn, targetNameOf } from './queues.ts'

/** While a webhook answers a full round within this many milliseconds, the next is claimed meanwhile. */
const QUICK_ROUND = 50
/** A round that has waited longer than this for its turn is given back, so that its claim cannot lapse. */
const LONGEST_WAIT = SECOND

export interface DeliveryWorkerInit extends ClaimsInit {
  identity: Pick<IdentityClients, 'dispatch'>
}

/**
 * Delivers actions to one target, in rounds. A round is claimed in one transaction and sent outside any. The
 * transaction that records its results also claims a later round.
 */
export class DeliveryWorker {
  /** Why an attempt of the last round failed, if one did. */
  failure: string | undefined
  /** Whether claims in this replica's name may be left from a crash or a failed round. */
  #hasStrayClaims = true
  readonly #claims: Claims

  constructor(
    private readonly init: DeliveryWorkerInit,
    readonly target: string,
    private readonly config: TargetConfig,
    private readonly adapter: DeliveryAdapter,
  ) {
    this.#claims = new Claims(init, target, config)
  }

  /**
   * Runs rounds while they are full, and returns how long to wait before the next call. It claims none after a
   * polling interval, so that new queues and changed secrets are noticed. A round that has begun is always
   * finished, so a clean stop sends nothing twice.
   */
  async run(stop: AbortSignal): Promise<number> {
    const { database, targets } = this.init
    const load = await this.adapter.prepare()
    if (!maySend(this.init)) return POLL_MS
    if (this.#hasStrayClaims) await this.#claims.releaseStrays()
    this.#hasStrayClaims = false
    const queues = (await database.transaction((tx) => queuesIn(tx, 'pending'))).filter(
      (queue) => targetNameOf(targets, queue) === this.target,
    )
    if (queues.length === 0) return POLL_MS

    const until = performance.now() + POLL_MS
    const queuesAfter = ({ due }: Round): QueueKey[] =>
      due === this.config.concurrency && !stop.aborted && performance.now() < until ? queues : []
    const sent = new Set<Round>()
    this.#hasStrayClaims = true
    const first = await this.#claims.recordAndClaim(sent, queues)
    try {
      await this.#sendFrom(first, load, sent, queuesAfter)
    } finally {
      if (sent.size > 0) await this.#claims.recordAndClaim(sent, [])
    }
    await this.#claims.releaseUntried()
    this.#hasStrayClaims = false
    if (first.due === 0) return POLL_MS
    return first.claimed.length > 0 ? 0 : 1
  }

  /** Sends a round and those that follow it. `sent` holds the rounds whose results are not yet recorded. */
  async #sendFrom(
    first: Round,
    load: PrepareRound,
    sent: Set<Round>,
    queuesAfter: (round: Round) => QueueKey[],
  ): Promise<void> {
    for (let [round, claimsAhead] = [first, false]; round.claimed.length > 0; ) {
      const attempts = await this.#begin(round, load)
      if (!attempts) return
      const ahead: Promise<Round> | undefined = claimsAhead
        ? this.#claims.recordAndClaim(sent, queuesAfter(round))
        : undefined
      await Promise.allSettled([attempts.took, ahead])
      sent.add(round)
      const took = await attempts.took
      claimsAhead = this.config.type === 'webhook' && took < QUICK_ROUND
      round = await (ahead ?? this.#claims.recordAndClaim(sent, queuesAfter(round)))
      if (ahead && (took > LONGEST_WAIT || !(await this.#claims.passesAgain(round)))) return
    }
  }

  /** Begins the attempts of a round, unless central may no longer send. */
  async #begin(
    { claimed, results }: Round,
    load: PrepareRound,
  ): Promise<{ took: Promise<number> } | undefined> {
    const send = await load(claimed)
    const keys = await this.#keysOf(claimed)
    // Check again, because the locks may have taken a long time.
    if (!maySend(this.init)) return undefined

    this.#claims.noteTried()
    const began = performance.now()
    const signal = AbortSignal.timeout(Math.ceil(this.config.timeout_seconds * SECOND))
    setMaxListeners(Infinity, signal)
    const attempts = claimed.map(async (locked) => {
      const key = keys.get(locked)
      const result: DeliveryResult =
        key === undefined
          ? { status: 'rejected', reason: 'identity_unknown' }
          : await this.#attempt(send, locked, key, signal)
      results.set(locked.row.decision_id, result)
    })
    const took = Promise.all(attempts).then(() => {
      this.failure = [...results.values()].find((each) => each.status === 'retry')?.reason
      return performance.now() - began
    })
    return { took }
  }

  /** Returns the idempotency keys in the form that the target receives. */
  async #keysOf(claimed: LockedAction[]): Promise<Map<LockedAction, string | undefined>> {
    const keys = new Map<LockedAction, string | undefined>(
      claimed.map((locked) => [locked, locked.row.idempotency_key]),
    )
    const unbound = claimed.filter(({ row }) => row.binds_identity)
    const hashes = await this.init.identity.dispatch.bindKeys(
      unbound.map(({ row, subject }) => ({ subject: subject.id, key: row.idempotency_key })),
    )
    for (const [index, locked] of unbound.entries()) {
      const hash = hashes[index]
      keys.set(locked, hash ? locked.row.idempotency_key.replace(/[^:]+$/, hash) : undefined)
    }
    return keys
  }

  async #attempt(
    send: SendAttempt,
    locked: LockedAction,
    idempotency_key: string,
    signal: AbortSignal,
  ): Promise<DeliveryResult> {
    const { row, subject } = locked
    const { decision_id, action_type, variant } = row
    const message = {
      decision_id,
      idempotency_key,
      action_type,
      subject_id: subject.id,
      params: JSON.parse(row.params),
      variant,
      decided_at: instant(row.created_at),
    }
    try {
      return await send(message, locked, signal)
    } catch (error) {
      this.init.log.debug({ target: this.target, error: messageOf(error) }, 'a delivery attempt failed')
      return networkFailureOf(error, signal)
    }
  }
}
