import type { PeerId } from '@libp2p/interface'
import { KIB } from '../../protocols/bytes.ts'
import { canonicalText } from '../../protocols/canonical.ts'
import { messageOf } from '../../protocols/errors.ts'
import { type Admissions, catchUp } from '../../protocols/exchanges/catch-up.ts'
import {
  HEADS,
  type Head,
  headsOf,
  MAX_NODES_SHARED,
  NODES,
  PAUSES,
  PAUSES_HEAD,
} from '../../protocols/exchanges/records.ts'
import { serveWatch, WATCH } from '../../protocols/exchanges/watch.ts'
import type { Ask } from '../../protocols/exchanges/wire.ts'
import { AUDIT_CHAIN } from '../../protocols/records/any.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { Job } from '../../protocols/runtime/job.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { backoff, MINUTE, pause, SECOND } from '../../protocols/time.ts'
import { isByCurrentKey } from '../../protocols/trust/pauses.ts'
import type { Host } from '../host/host.ts'
import { keyOf } from '../host/peer-keys.ts'
import type { RecordStore } from '../storage/record-store.ts'
import { shuffled } from './discovery.ts'
import { HeadAnnouncer, serveHeadAnnouncements } from './head-announcer.ts'
import { RecordPusher } from './record-pusher.ts'

/**
 * A node compares heads and node records with one neighbour about this often, however many neighbours it has.
 */
const RESYNC_INTERVAL = 10 * SECOND
/**
 * Many neighbours announce the same heads. The first gets this long to supply the records before the others
 * are asked.
 */
const HEAD_START = SECOND / 2
/**
 * How long the announcement of a pushed record waits. By then the push has reached nearly every neighbour, so
 * they do not pull the record as well.
 */
const ANNOUNCEMENT_DELAY = SECOND / 4
const MAX_PENALTY = 10 * SECOND

export interface Neighbour {
  readonly id: PeerId
  /** The heads that the neighbour last announced. */
  heads: Head[] | undefined
  /** Whether we have caught up from the neighbour at least once. */
  caughtUp: boolean
}

interface NeighbourState extends Neighbour {
  job: Job
  feed: HeadAnnouncer
  /** Set when the neighbour has announced heads that we have not acted on. */
  hasNewHeads: boolean
  /** The heads that we last announced to the neighbour. */
  announced: string | undefined
  resyncAt: number
  /** How often the neighbour has recently broken its feed, or served only records that were refused. */
  failures: number
}

interface OwnHeads {
  heads: Head[]
  text: string
  /** The heads without the audit log and the pauses, which clients do not follow. */
  forClients: Head[]
}

/**
 * Keeps records in sync with the connected nodes. It pushes a new record to a few of them, announces our heads
 * to all, and pulls the records that we lack.
 */
export class NeighbourSync {
  readonly #all = new Map<string, NeighbourState>()
  /** The pulls under way, by the heads that started them. */
  readonly #pulls = new Map<string, Promise<unknown>>()
  readonly #watchers = new Set<() => void>()
  readonly #pusher: RecordPusher
  #ours: OwnHeads | undefined
  #announcement: ReturnType<typeof setTimeout> | undefined
  #isStopped = false

  constructor(
    private readonly host: Host,
    private readonly records: RecordStore,
    private readonly log: Log,
    private readonly onJoin: () => void,
  ) {
    this.#pusher = new RecordPusher(host, records, () => this.ranked().map(({ id }) => id), log)
  }

  get all(): Neighbour[] {
    return [...this.#all.values()]
  }

  /**
   * The neighbours in random order, but with those that we dialled first, because an attacker controls who
   * dials in.
   */
  ranked(): Neighbour[] {
    return shuffled(this.all, ({ id }) => this.#wasDialled(id))
  }

  async start(): Promise<void> {
    const { host, records } = this
    await serveHeadAnnouncements(host, (heads, peer) => this.#onHeads(heads, peer))
    await this.#pusher.start()
    await host.serve(HEADS, (heads, peer) => {
      // A command or a client asks with no heads of its own, and does not become a neighbour.
      if (heads.length > 0) this.#onHeads(heads, peer)
      return this.#current().heads
    })
    await host.serve(PAUSES, () => (records.pauses ? encodeRecord(records.pauses) : null))
    await host.handle(WATCH, (stream) => {
      stream.maxWriteBufferLength = 4 * HEADS.maxResponseBytes
      return serveWatch(
        stream,
        () => this.#current().forClients,
        (onChange) => {
          this.#watchers.add(onChange)
          return () => this.#watchers.delete(onChange)
        },
      )
    })
    await host.serve(NODES, async (nodes) => {
      await records.admit(nodes)
      return this.#nodesToShare()
    })
    await host.libp2p.register(host.protocol(HEADS.name), {
      notifyOnLimitedConnection: true,
      onConnect: (peer) => void this.#join(peer),
    })
    host.libp2p.addEventListener('peer:disconnect', ({ detail: peer }) => {
      void this.#all.get(`${peer}`)?.job.stop()
      if (this.#all.delete(`${peer}`)) this.log.debug({ peer: `${peer}` }, 'peer left')
    })
    records.subscribe((changed) => {
      const linked = changed.filter(({ payload }) => payload.type !== 'node')
      if (changed.length > 0 && linked.length === 0) return
      this.#ours = undefined
      if (this.#pusher.push(linked))
        this.#announcement ??= setTimeout(() => this.#announce(), ANNOUNCEMENT_DELAY)
      else this.#announce()
      if (linked.some(({ payload }) => payload.type !== 'audit_root'))
        for (const notify of this.#watchers) notify()
    })
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    clearTimeout(this.#announcement)
    await Promise.all([...this.#all.values()].map(({ job }) => job.stop()))
  }

  #announce(): void {
    clearTimeout(this.#announcement)
    this.#announcement = undefined
    for (const { job } of this.#all.values()) job.wake()
  }

  #join(id: PeerId): NeighbourState | undefined {
    const known = this.#all.get(`${id}`)
    if (known || this.#isStopped || this.host.libp2p.getConnections(id).length === 0) return known
    const neighbour: NeighbourState = {
      id,
      heads: undefined,
      caughtUp: false,
      hasNewHeads: false,
      announced: undefined,
      // Each exchange goes both ways, so on connecting only the side that dialled starts them.
      resyncAt: this.#wasDialled(id) ? 0 : this.#nextResync(),
      failures: 0,
      feed: new HeadAnnouncer(this.host, id, () => {
        neighbour.announced = undefined
        neighbour.failures++
        neighbour.job.wake()
      }),
      job: new Job(
        (stop) => this.#sync(neighbour, stop),
        (error) => this.log.debug({ peer: `${id}`, error: messageOf(error) }, 'catching up failed'),
        MINUTE,
      ),
    }
    this.#all.set(`${id}`, neighbour)
    this.log.debug({ peer: `${id}` }, 'peer joined')
    neighbour.job.wake()
    this.#pusher.onJoin(id)
    this.onJoin()
    return neighbour
  }

  #onHeads(heads: Head[], peer: PeerId): void {
    const neighbour = this.#join(peer)
    if (!neighbour) return
    Object.assign(neighbour, { heads, hasNewHeads: true })
    neighbour.job.wake()
  }

  #wasDialled(peer: PeerId): boolean {
    return this.host.libp2p.getConnections(peer).some(({ direction }) => direction === 'outbound')
  }

  #nextResync(): number {
    return performance.now() + MINUTE + 2 * RESYNC_INTERVAL * this.#all.size * Math.random()
  }

  #current(): OwnHeads {
    if (this.#ours) return this.#ours
    const { ledger, pauses } = this.records
    const heads = headsOf(ledger)
    const forClients = heads.filter(({ chain }) => chain !== AUDIT_CHAIN)
    if (pauses && isByCurrentKey(pauses, ledger))
      heads.push({ chain: PAUSES_HEAD, height: pauses.payload.serial, digest: pauses.id, forks: [] })
    this.#ours = { heads, text: canonicalText(heads), forClients }
    return this.#ours
  }

  async #sync(neighbour: NeighbourState, stop: AbortSignal): Promise<number> {
    // Unlike a job's backoff, this delay is not cut short when the neighbour announces more.
    if (neighbour.failures > 0) await pause(backoff(neighbour.failures, MAX_PENALTY), stop)
    if (stop.aborted) return 0
    const ask = this.host.requester(neighbour.id)
    const isResync = performance.now() >= neighbour.resyncAt

    if (isResync)
      Object.assign(neighbour, { heads: await ask(HEADS, this.#current().heads), hasNewHeads: true })
    const { heads, text } = this.#current()
    if (neighbour.announced !== text) {
      await neighbour.feed.send(heads)
      if (neighbour.feed.isOpen) neighbour.announced = text
    }
    if (neighbour.hasNewHeads) {
      neighbour.hasNewHeads = false
      await this.#pull(neighbour, ask).catch((error: unknown) => {
        neighbour.hasNewHeads = true
        throw error
      })
      neighbour.caughtUp = true
    }
    if (isResync) {
      await this.records.admit(await ask(NODES, this.#nodesToShare()))
      neighbour.failures >>= 1
      this.#pusher.chooseLinks()
      neighbour.resyncAt = this.#nextResync()
    }
    return neighbour.resyncAt - performance.now()
  }

  async #pull(neighbour: NeighbourState, ask: Ask): Promise<void> {
    const heads = neighbour.heads ?? []
    const text = canonicalText(heads)
    if (text === this.#current().text) return
    const earlier = this.#pulls.get(text)
    if (earlier) {
      const ended = new AbortController()
      void earlier.then(() => ended.abort())
      await pause(HEAD_START, ended.signal)
    }

    const seen = new Set<string>()
    const admit = async (records: Uint8Array[]): Promise<Admissions> => {
      const admissions = await this.records.admit(records)
      for (const { status } of admissions) seen.add(status)
      return admissions
    }
    const pull = catchUp({ ledger: this.records.ledger, ask, admit }, heads)
    if (!earlier)
      this.#pulls.set(
        text,
        pull.catch(() => {}).then(() => this.#pulls.delete(text)),
      )
    await pull
    // The pauses are fetched after the registries, which determine the key that must sign them.
    const [theirs, ours] = [heads, this.#current().heads].map((all) =>
      all.find(({ chain }) => chain === PAUSES_HEAD),
    )
    if (theirs && theirs.digest !== ours?.digest && theirs.height >= (ours?.height ?? 0)) {
      const pauses = await ask(PAUSES, null)
      if (pauses) seen.add((await this.records.admitPauses(pauses)).status)
    }
    if (seen.has('stored')) neighbour.failures = 0
    else if (seen.has('refused')) neighbour.failures++
  }

  /**
   * The node records to send: our own, central's, and a random sample of the rest, as many as fit in one
   * frame.
   */
  #nodesToShare(): Uint8Array[] {
    const self = keyOf(this.host.libp2p.peerId)
    let remainingBytes = NODES.maxRequestBytes - KIB
    return shuffled(
      this.records.directory.all(),
      ({ payload: { key } }) => key === self || this.records.isCentral(key),
    )
      .slice(0, MAX_NODES_SHARED)
      .map(encodeRecord)
      .filter(({ length }) => {
        remainingBytes -= length
        return remainingBytes >= 0
      })
  }
}
