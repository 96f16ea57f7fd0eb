import type { PeerId } from '@libp2p/interface'
import { canonicalText } from '../protocols/canonical.ts'
import { messageOf } from '../protocols/errors.ts'
import { catchUp } from '../protocols/exchanges/catch-up.ts'
import { HEADS, type Head, headsOf, MAX_NODES_SHARED, NODES } from '../protocols/exchanges/records.ts'
import { encodeRecord } from '../protocols/records/signed.ts'
import { MINUTE } from '../protocols/time.ts'
import { shuffled } from './discovery.ts'
import type { Host } from './host.ts'
import { Job } from './job.ts'
import type { Log } from './log.ts'
import { keyOf } from './peer-keys.ts'
import type { RecordStore } from './record-store.ts'

/** Heads are compared this often even when nothing seems to have changed, in case a message was lost. */
const RESYNC_INTERVAL = MINUTE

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
  resyncAt: number
}

/** The nodes that we are connected to. Each is told our heads when they change, and pulled from. */
export class Neighbours {
  readonly #all = new Map<string, Conversation>()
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
      for (const { job } of this.#all.values()) job.wake()
    })
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    await Promise.all([...this.#all.values()].map(({ job }) => job.stop()))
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
      resyncAt: 0,
      job: new Job(
        () => this.#converse(neighbour),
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

  async #converse(neighbour: Conversation): Promise<number> {
    const { ledger } = this.records
    const ask = this.host.asker(neighbour.id)
    const admit = (records: Uint8Array[]) => this.records.admit(records)
    const isResync = performance.now() >= neighbour.resyncAt

    const ours = headsOf(ledger)
    const text = canonicalText(ours)
    const agrees = neighbour.heads !== undefined && canonicalText(neighbour.heads) === text
    if (isResync || (neighbour.told !== text && !agrees)) {
      Object.assign(neighbour, { heads: await ask(HEADS, ours), hasNews: true, told: text })
    }
    if (neighbour.hasNews) {
      neighbour.hasNews = false
      await catchUp({ ledger, ask, admit }, neighbour.heads ?? []).catch((error: unknown) => {
        neighbour.hasNews = true
        throw error
      })
      neighbour.caughtUp = true
    }
    if (isResync) {
      await admit(await ask(NODES, this.#nodesToShare()))
      neighbour.resyncAt = performance.now() + RESYNC_INTERVAL
    }
    return neighbour.resyncAt - performance.now()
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
