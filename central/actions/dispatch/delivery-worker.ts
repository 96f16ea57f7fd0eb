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
import { queuesIn, targetNameOf } from './queues.ts'

/** An attempt that cannot begin within this many milliseconds of its round's start is given back. */
const LATEST_START = 50
/** A round for a quick webhook grows until it takes about this many milliseconds, or has this many actions. */
const [ROUND_TIME, LARGEST_ROUND] = [LATEST_START / 2, 128]
/** A round that has waited longer than this for its turn is given back, so that its claim cannot lapse. */
const LONGEST_WAIT = SECOND
/** Under load, new queues and changed secrets are noticed this often. */
const LONGEST_RUN = SECOND

export interface DeliveryWorkerInit extends ClaimsInit {
  identity: Pick<IdentityClients, 'dispatch'>
}

/**
 * Delivers actions to one target, in rounds. A round is claimed in one transaction and sent outside any. The
 * transaction that records its results also claims a later round. A commit costs more than several attempts on a
 * quick webhook, so its rounds are larger than its `concurrency`, and each is claimed while another is being sent.
 */
export class DeliveryWorker {
  /** Why an attempt of the last round failed, if one did. */
  failure: string | undefined
  /** Whether claims in this replica's name may be left from a crash or a failed round. */
  #hasStrayClaims = true
  readonly #claims: Claims
  #roundSize: number
  #claimsAhead = false

  constructor(
    private readonly init: DeliveryWorkerInit,
    readonly target: string,
    private readonly config: TargetConfig,
    private readonly adapter: DeliveryAdapter,
  ) {
    this.#claims = new Claims(init, target, config)
    this.#roundSize = config.concurrency
  }

  /**
   * Runs rounds while they are full, and returns how long to wait before the next call. A round that has begun is
   * always finished, so a clean stop sends nothing twice.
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

    const until = performance.now() + LONGEST_RUN
    /** The rounds whose results are not yet recorded. */
    const sent = new Set<Round>()
    const claimAfter = (round?: Round): Promise<Round> => {
      const goesOn = !round || (round.isFull && !stop.aborted && performance.now() < until)
      return this.#claims.recordAndClaim(sent, queues, goesOn ? this.#roundSize : 0)
    }
    this.#hasStrayClaims = true
    const first = await claimAfter()
    try {
      for (let [round, hasWaited] = [first, false]; round.claimed.length > 0; ) {
        const attempts = await this.#begin(round, load, hasWaited)
        if (!attempts) break
        const ahead: Promise<Round> | false = this.#claimsAhead && round.isFull && claimAfter(round)
        await Promise.allSettled([attempts.took, ahead])
        sent.add(round)
        const took = await attempts.took
        const isWhole = round.results.size === round.claimed.length
        this.#pace(round, took)
        round = await (ahead || claimAfter(round))
        hasWaited = ahead !== false
        if (!isWhole || (hasWaited && took > LONGEST_WAIT)) break
      }
    } finally {
      if (sent.size > 0) await this.#claims.recordAndClaim(sent)
    }
    await this.#claims.releaseUntried()
    this.#hasStrayClaims = false
    if (first.due === 0) return POLL_MS
    return first.claimed.length > 0 ? 0 : 1
  }

  /** Fits the next rounds to how long this one took. Without a backlog they stay small. */
  #pace({ isFull, results }: Round, took: number): void {
    const { type, concurrency } = this.config
    this.#claimsAhead = type === 'webhook' && (isFull || this.#claimsAhead) && took < 2 * LATEST_START
    const fitting = Math.min(Math.floor((results.size * ROUND_TIME) / took), 2 * results.size, LARGEST_ROUND)
    this.#roundSize = this.#claimsAhead ? Math.max(concurrency, fitting) : concurrency
  }

  /**
   * Begins the attempts of a round, `concurrency` at a time, unless its checks no longer pass. They are repeated if
   * it has waited for another round, or for its addresses and templates.
   */
  async #begin(
    round: Round,
    load: PrepareRound,
    hasWaited: boolean,
  ): Promise<{ took: Promise<number> } | undefined> {
    const [{ claimed, results }, { concurrency, timeout_seconds }] = [round, this.config]
    const loadingFrom = performance.now()
    const send = await load(claimed)
    const keys = await this.#keysOf(claimed)
    const isStale = hasWaited || performance.now() - loadingFrom > LATEST_START
    if (isStale && !(await this.#claims.passesAgain(round))) return undefined
    // Check again, because the locks may have taken a long time.
    if (!maySend(this.init)) return undefined

    const began = performance.now()
    const waiting = claimed.slice(concurrency).reverse()
    const signal = AbortSignal.timeout(
      Math.ceil(timeout_seconds * SECOND) + (waiting.length > 0 ? LATEST_START : 0),
    )
    setMaxListeners(Infinity, signal)
    const attemptFrom = async (locked: LockedAction | undefined): Promise<void> => {
      for (; locked; locked = performance.now() - began < LATEST_START ? waiting.pop() : undefined) {
        this.#claims.noteTried(locked)
        const key = keys.get(locked)
        const result: DeliveryResult =
          key === undefined
            ? { status: 'rejected', reason: 'identity_unknown' }
            : await this.#attempt(send, locked, key, signal)
        results.set(locked.row.decision_id, result)
      }
    }
    const took = Promise.all(claimed.slice(0, concurrency).map(attemptFrom)).then(() => {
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
