import { setImmediate } from 'node:timers/promises'
import type { Peer } from '../../dht/peer.ts'
import type { Progress } from '../../protocols/admin/operation.ts'
import { isDeclaredLost } from '../../protocols/audit/deep.ts'
import { checkEpoch, digestEpoch, type HeaderSource } from '../../protocols/audit/epoch.ts'
import { bodyHashOf, hashBody, hashRecordId, idHashOf } from '../../protocols/audit/header.ts'
import { gapsIn } from '../../protocols/audit/roots.ts'
import { idFromDigest } from '../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import { Job } from '../../protocols/runtime/job.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { type Clock, HOUR, isAhead, MINUTE, SECOND } from '../../protocols/time.ts'
import { type Database, PAGE_ROWS } from '../storage/db/database.ts'
import { epochsAfter } from './epochs.ts'
import { mayLackBody } from './lifetimes.ts'
import { readHead } from './log.ts'
import { type AuditState, setFlag } from './state.ts'
import { auditFlags, auditRecords } from './tables.ts'

const INTERVAL = 6 * HOUR
/** After this long, the replica that claimed a check is presumed to have stopped. */
const LEASE = HOUR

interface LogVerifierInit {
  database: Database
  state: AuditState
  peer: Peer
  clock: Clock
  log: Log
}

const broken = (problem: string): PulseError => new PulseError('tampered', problem)
const isSame = (a: Uint8Array, b: Uint8Array): boolean => Buffer.compare(a, b) === 0

/**
 * Verifies central's own audit log at intervals. Only central has the bodies, so only this check can notice
 * that one has changed.
 */
export class LogVerifier {
  readonly #job: Job
  #redatedAt = -Infinity
  /**
   * The time of the latest signed root. Bodies that were deleted while every clock ran ahead must not stop
   * central for good, and such a root proves what the clocks said.
   */
  #latestSeal = -Infinity

  constructor(private readonly init: LogVerifierInit) {
    const { log } = init
    const pass = async (): Promise<number> => {
      if (this.#isDue && (await this.#claim())) await this.run()
      return SECOND / 2
    }
    this.#job = new Job(
      pass,
      (error) => log.error({ error: messageOf(error) }, 'cannot verify the audit log'),
      MINUTE,
    )
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  /** Verifies the whole log. A flaw stops all writing, also across restarts, until a later run finds none. */
  async run(onProgress?: (progress: Progress) => void): Promise<{ records: number }> {
    const { state, clock } = this.init
    const result = await this.#verify(onProgress).catch((error: unknown) => {
      if (error instanceof PulseError && error.answer === 'no') return error
      throw error
    })
    await state.runExclusive(() =>
      state.update(async (tx) => {
        await setFlag(tx, 'broken', result instanceof PulseError ? result.message : undefined)
        await setFlag(tx, 'checked_at', clock())
      }),
    )
    if (result instanceof PulseError) throw result
    return { records: result }
  }

  get #dueAt(): number {
    const { created_at = 0, checked_at = created_at, check_begun_at = 0 } = this.init.state.flags
    return Math.max(checked_at + INTERVAL, check_begun_at + LEASE)
  }

  /**
   * Whether the last check is dated in the future. A clock that ran ahead must not delay the next check. This
   * holds at most once in an interval, so that replicas whose clocks disagree do not check in turn for ever.
   */
  get #mustRedate(): boolean {
    return (
      isAhead(this.#dueAt - INTERVAL, this.init.clock()) && performance.now() - this.#redatedAt >= INTERVAL
    )
  }

  get #isDue(): boolean {
    const { state, clock } = this.init
    return !state.flags.restored && (clock() >= this.#dueAt || this.#mustRedate)
  }

  /**
   * Claims a check that is due. Of the replicas that find it due, only the one that first changes the flag
   * succeeds.
   */
  #claim(): Promise<boolean> {
    const { state, clock } = this.init
    return state.runExclusive(async () => {
      if (!this.#isDue) return false
      if (this.#mustRedate) this.#redatedAt = performance.now()
      let isOurs = false
      await state.update(async (tx) => {
        await tx.exclusive('recheck')
        const [held] = await tx.find(auditFlags, ['name'], [['check_begun_at']])
        isOurs = held?.value === JSON.stringify(state.flags.check_begun_at)
        if (isOurs) await setFlag(tx, 'check_begun_at', clock())
      })
      return isOurs
    })
  }

  async #verify(onProgress?: (progress: Progress) => void): Promise<number> {
    const { database, state, peer } = this.init
    const [epochs, head, gap] = await state.runExclusive(() =>
      database.transaction(
        async (tx) => [await epochsAfter(tx, 0), await readHead(tx), state.flags.gap] as const,
      ),
    )
    this.#latestSeal = epochs.reduce(
      (latest, { root }) =>
        Math.max(latest, Date.parse(peer.ledger.roots.get(root.id)?.payload.timestamp ?? '') || 0),
      -Infinity,
    )
    const gaps = [...gapsIn(epochs.map(({ root }) => root)), ...(gap ? [{ ...gap, epoch: 0 }] : [])]
    const headers: HeaderSource = (range) => {
      onProgress?.({ done: range.from, total: head.size })
      return this.#checkedHeaders(range)
    }

    for (const [index, { root, tiles }] of epochs.entries()) {
      const previous = epochs[index - 1]?.root
      const { epoch, previous_hash } = root.payload
      const published = peer.ledger.roots.at(epoch)
      if (
        previous_hash !== (previous?.id ?? null) ||
        (published.length > 0 && !peer.ledger.roots.get(root.id))
      ) {
        throw broken(`epoch ${epoch}: the stored root is not the one that was published`)
      }
      if (isDeclaredLost({ gaps }, root.payload)) continue
      const digest = await checkEpoch(root.payload, previous?.payload, headers)
      if (!isSame(Buffer.concat(digest.tiles), Buffer.concat(tiles))) {
        throw broken(`epoch ${epoch}: its stored subtree hashes were changed`)
      }
    }
    const last = epochs.at(-1)?.root.payload
    const unsealed = await digestEpoch(last, head.size, headers)
    if (unsealed.last_hash !== idFromDigest(head.last_hash) || head.size < (last?.range.to ?? 0)) {
      throw broken('the records since the last epoch do not lead to the head of the log')
    }
    return head.size
  }

  /** Reads and checks one page of records at a time, so that ingest can run in between. */
  readonly #checkedHeaders: HeaderSource = async ({ from, to }) => {
    await setImmediate(undefined, { signal: this.init.peer.host.signal })
    const rows = await this.init.database.transaction((tx) =>
      tx
        .on(auditRecords)
        .selectFrom('audit_records')
        .selectAll()
        .where('position', '>=', from)
        .where('position', '<', to)
        .orderBy('position')
        .limit(PAGE_ROWS)
        .execute(),
    )
    const latest = Math.max(this.init.clock(), this.#latestSeal)
    for (const { position, record_id, audit_class, header, salt, body } of rows) {
      const hasItsBody = salt && body && isSame(hashBody(salt, body), bodyHashOf(header))
      const isDropped = !salt && !body && mayLackBody(record_id, audit_class, latest)
      if (!(hasItsBody || isDropped) || !isSame(hashRecordId(record_id), idHashOf(header))) {
        throw broken(`record ${position} (${record_id}) no longer matches its header`)
      }
    }
    return Buffer.concat(rows.map(({ header }) => header))
  }
}
