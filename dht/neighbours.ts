import type { PeerId } from '@libp2p/interface'
import { canonicalText } from '../protocols/canonical.ts'
import { messageOf } from '../protocols/errors.ts'
import { type Admissions, catchUp } from '../protocols/exchanges/catch-up.ts'
import { HEADS, type Head, headsOf, MAX_NODES_SHARED, NODES } from '../protocols/exchanges/records.ts'
import { encodeRecord } from '../protocols/records/signed.ts'
import { backoff, MINUTE, pause, SECOND } from '../protocols/time.ts'
import { shuffled } from './discovery.ts'
import type { Host } from './host.ts'
import { Job } from './job.ts'
import type { Log } from './log.ts'
import { keyOf } from './peer-keys.ts'
import type { RecordStore } from './record-store.ts'

/** Heads are compared this often even when nothing seems to have changed, in case a message was lost. */
const RESYNC_INTERVAL = MINUTE
/** News goes to one neighbour after another, waiting this long at most for each answer. */
const PATIENCE = 50
/** Once this many neighbours had the news already, so has nearly everybody. */
const ENOUGH_KNEW = 8
/** Those may have lied, so the rest are told too, between this long and twice as long after the change. */
const LATER = 2 * SECOND
const MAX_PENALTY = 10 * SECOND

export interface Neighbour {
  readonly id: PeerId
  /** What it last said that it holds. */
  heads: Head[] | undefined
  /** Whether we have pulled all that we could from it at least once. */
  caughtUp: boolean
}

interface Conversation extends Neighbour {
  job: Job
  /** Set when it has told us heads that we have not acted on. */
  hasNews: boolean
  /** Our heads as it last heard them. */
  told: string | undefined
  /** When it is to be told of a change. */
  tellAt: number
  /** Called with whether it had the news already. */
  onTold?(knew: boolean): void
  resyncAt: number
  /** How many pulls in a row brought nothing but refused records. */
  offences: number
}

const agrees = ({ heads }: Neighbour, ours: string): boolean =>
  heads !== undefined && canonicalText(heads) === ours

const knows = (neighbour: Conversation, ours: string): boolean =>
  neighbour.told === ours || agrees(neighbour, ours)

/** The nodes that we are connected to. Each is told our heads when they change, and pulled from. */
export class Neighbours {
  readonly #all = new Map<string, Conversation>()
  readonly #spreading = new Job(
    (stop) => this.#spread(stop),
    (error) => this.log.error({ error: messageOf(error) }, 'spreading failed'),
  )
  #changes = 0
  #isStopped = false

  constructor(
    private readonly host: Host,
    private readonly records: RecordStore,
    private readonly log: Log,
    private readonly onJoin: () => void,
  ) {}

  get all(): Neighbour[] {
    return [...this.#all.values()]
  }

  /** In random order, but those that we dialled first: strangers choose who dials in. */
  ranked(): Neighbour[] {
    const { libp2p } = this.host
    return shuffled(this.all, ({ id }) =>
      libp2p.getConnections(id).some((each) => each.direction === 'outbound'),
    )
  }

  async start(): Promise<void> {
    const { host, records } = this
    await host.serve(HEADS, (heads, peer) => this.#hear(heads, peer))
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
      if (changed.length > 0 && changed.every(({ payload }) => payload.type === 'node')) return
      this.#changes++
      for (const each of this.#all.values())
        this.#tellBy(each, performance.now() + LATER * (1 + Math.random()))
      this.#spreading.wake()
    })
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    await Promise.all([this.#spreading.stop(), ...[...this.#all.values()].map(({ job }) => job.stop())])
  }

  #tellBy(neighbour: Conversation, time: number): void {
    neighbour.tellAt = Math.min(neighbour.tellAt, time)
    neighbour.job.wake()
  }

  /** Telling everybody at once would bury the first hops under messages to nodes that know already. */
  async #spread(stop: AbortSignal): Promise<undefined> {
    const [change, text] = [this.#changes, canonicalText(headsOf(this.records.ledger))]
    let knew = 0
    for (const neighbour of shuffled([...this.#all.values()])) {
      if (knew >= ENOUGH_KNEW || change !== this.#changes || stop.aborted) return
      if (knows(neighbour, text)) continue
      const answered = new AbortController()
      neighbour.onTold = (hadIt) => {
        knew += Number(hadIt)
        answered.abort()
      }
      this.#tellBy(neighbour, 0)
      await pause(PATIENCE, answered.signal)
    }
  }

  #join(id: PeerId): Conversation | undefined {
    const known = this.#all.get(`${id}`)
    if (known || this.#isStopped || this.host.libp2p.getConnections(id).length === 0) return known
    const neighbour: Conversation = {
      id,
      heads: undefined,
      caughtUp: false,
      hasNews: false,
      told: undefined,
      tellAt: 0,
      resyncAt: 0,
      offences: 0,
      job: new Job(
        (stop) => this.#converse(neighbour, stop),
        (error) => this.log.debug({ peer: `${id}`, error: messageOf(error) }, 'catching up failed'),
        RESYNC_INTERVAL,
      ),
    }
    this.#all.set(`${id}`, neighbour)
    this.log.debug({ peer: `${id}` }, 'peer joined')
    neighbour.job.wake()
    this.onJoin()
    return neighbour
  }

  /** A command or a client asks with no heads of its own, and does not become a neighbour. */
  #hear(heads: Head[], peer: PeerId): Head[] {
    const ours = headsOf(this.records.ledger)
    const neighbour = heads.length > 0 ? this.#join(peer) : undefined
    if (neighbour) {
      Object.assign(neighbour, { heads, hasNews: true, told: canonicalText(ours) })
      neighbour.job.wake()
    }
    return ours
  }

  async #converse(neighbour: Conversation, stop: AbortSignal): Promise<number> {
    const ask = this.host.asker(neighbour.id)
    const isResync = performance.now() >= neighbour.resyncAt
    try {
      if (isResync || performance.now() >= neighbour.tellAt) await this.#tell(neighbour, isResync)
      if (neighbour.hasNews) await this.#pull(neighbour)
    } finally {
      // Unlike a job's rest, this is not cut short when the neighbour announces more.
      if (neighbour.offences > 0) await pause(backoff(neighbour.offences, MAX_PENALTY), stop)
    }
    if (isResync) {
      await this.records.admit(await ask(NODES, this.#nodesToShare()))
      neighbour.resyncAt = performance.now() + RESYNC_INTERVAL * (1 + Math.random() / 4)
    }
    return Math.min(neighbour.resyncAt, neighbour.tellAt) - performance.now()
  }

  async #tell(neighbour: Conversation, evenIfKnown: boolean): Promise<void> {
    const ours = headsOf(this.records.ledger)
    const text = canonicalText(ours)
    neighbour.tellAt = Infinity
    if (evenIfKnown || !knows(neighbour, text)) {
      const heads = await this.host
        .asker(neighbour.id)(HEADS, ours)
        .catch((error: unknown) => {
          neighbour.tellAt = 0
          throw error
        })
      Object.assign(neighbour, { heads, hasNews: true, told: text })
    }
    neighbour.onTold?.(agrees(neighbour, text))
    neighbour.onTold = undefined
  }

  async #pull(neighbour: Conversation): Promise<void> {
    const seen = new Set<string>()
    const admit = async (records: Uint8Array[]): Promise<Admissions> => {
      const admissions = await this.records.admit(records)
      for (const { status } of admissions) seen.add(status)
      return admissions
    }
    neighbour.hasNews = false
    try {
      await catchUp(
        { ledger: this.records.ledger, ask: this.host.asker(neighbour.id), admit },
        neighbour.heads ?? [],
      )
    } catch (error) {
      neighbour.hasNews = true
      throw error
    }
    neighbour.offences = seen.has('refused') && !seen.has('stored') ? neighbour.offences + 1 : 0
    neighbour.caughtUp = true
  }

  /** Our own record and central's, then a different sample of the rest each time. */
  #nodesToShare(): Uint8Array[] {
    const self = keyOf(this.host.libp2p.peerId)
    return shuffled(
      this.records.directory.all(),
      ({ payload: { key } }) => key === self || this.records.isCentral(key),
    )
      .slice(0, MAX_NODES_SHARED)
      .map(encodeRecord)
  }
}
