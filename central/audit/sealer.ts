import { setImmediate } from 'node:timers/promises'
import type { Problem } from '../../daemon/role.ts'
import { Job } from '../../dht/job.ts'
import type { Log } from '../../dht/log.ts'
import type { Peer } from '../../dht/peer.ts'
import { digestEpoch } from '../../protocols/audit/epoch.ts'
import { idOf } from '../../protocols/canonical.ts'
import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { IndexRange, Root } from '../../protocols/records/root.ts'
import { encodeRecord, sign, type Verified } from '../../protocols/records/signed.ts'
import { type Clock, instant, SECOND } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { epochsAfter, lastEpoch, storeEpoch } from './epochs.ts'
import { readHead, readHeaders } from './log.ts'

interface SealerInit {
  database: Database
  peer: Peer
  key: SigningKey
  /** The channel whose contract a root names. */
  channel: string
  interval: number
  clock: Clock
  log: Log
}

/** Closes an epoch when it is due or on request. A root is committed before it leaves. */
export class Sealer {
  readonly #job: Job
  #last: Verified<Root> | undefined
  #firstDue: number
  #turn: Promise<unknown> = Promise.resolve()

  constructor(private readonly init: SealerInit) {
    this.#firstDue = init.clock() + init.interval
    this.#job = new Job(
      () => this.#pass(),
      (error) => init.log.error({ error: messageOf(error) }, 'cannot seal the epoch'),
      60 * SECOND,
    )
  }

  /** Set when the federation holds a root that this database lacks. Writing on would fork the log. */
  get divergence(): Problem | undefined {
    const { roots } = this.init.peer.ledger
    const epoch = this.#last?.payload.epoch ?? 0
    const [theirs] = roots.at(epoch)
    if (roots.height <= epoch && (!theirs || roots.get(this.#last?.id ?? null))) return undefined
    const message = `the federation holds epoch ${roots.height}, which this database does not; it may be an old copy`
    return { code: 'audit_diverged', message }
  }

  async open(): Promise<void> {
    await this.#refresh()
  }

  start(): void {
    this.#job.wake()
  }

  async stop(): Promise<void> {
    await Promise.all([this.#job.stop(), this.#turn])
  }

  seal(): Promise<Verified<Root>> {
    const sealed = this.#turn.then(() => this.#seal())
    this.#turn = sealed.catch(() => {})
    return sealed
  }

  async #refresh(): Promise<void> {
    this.#last = (await this.init.database.transaction(lastEpoch))?.root
  }

  get #isDue(): boolean {
    return this.init.clock() >= (this.#last ? Date.parse(this.#last.payload.next_due) : this.#firstDue)
  }

  async #pass(): Promise<number> {
    // Another replica may have sealed since we last looked.
    if (this.#isDue || this.divergence) await this.#refresh()
    if (this.divergence) return SECOND
    await this.#announce()
    if (this.#isDue) await this.seal()
    return SECOND / 4
  }

  async #seal(): Promise<Verified<Root>> {
    const { database, peer, key, channel, interval, clock } = this.init
    await this.#refresh()
    if (this.divergence) throw new PulseError(this.divergence.code, this.divergence.message)
    if (peer.ledger.registry?.central.audit_key !== key.publicKey) {
      throw new PulseError('wrong_keys', "the registry does not name this node's audit key")
    }

    const previous = this.#last
    const [from, to] = [previous?.payload.range.to ?? 0, (await database.transaction(readHead)).size]
    const headers = async (range: IndexRange): Promise<Uint8Array> => {
      await setImmediate(undefined, { signal: peer.host.signal })
      return database.transaction((tx) => readHeaders(tx, range))
    }
    const { tiles, ...digest } = await digestEpoch(previous?.payload, to, headers)
    const now = clock()
    const payload: Root = {
      type: 'audit_root',
      version: 1,
      network: peer.ledger.network,
      epoch: (previous?.payload.epoch ?? 0) + 1,
      previous_hash: previous?.id ?? null,
      range: { from, to },
      record_count: to - from,
      ...digest,
      contract_id: peer.ledger.channel(channel, now).inForce?.payload.current_contract ?? null,
      timestamp: instant(now),
      next_due: instant(now + interval),
    }
    const root = { ...sign(payload, key), id: idOf(payload) }
    await database.transaction((tx) => storeEpoch(tx, { root, tiles }))
    this.#last = root
    await this.#announce()
    return root
  }

  /** Hands the record store every committed root that it lacks, as after a crash between the two. */
  async #announce(): Promise<void> {
    const { database, peer } = this.init
    const { roots } = peer.ledger
    while (peer.ledger.registry && roots.height < (this.#last?.payload.epoch ?? 0)) {
      for (const { root } of await database.transaction((tx) => epochsAfter(tx, roots.height, 100))) {
        await peer.publish({ record: encodeRecord(root), artifacts: [] })
      }
    }
  }
}
