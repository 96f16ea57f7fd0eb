import type { Connection, PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { MemoryLevel } from 'memory-level'
import type { Id } from '../protocols/canonical.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'
import { catchUp } from '../protocols/exchanges/catch-up.ts'
import { HEADS, NODES } from '../protocols/exchanges/records.ts'
import type { Ask } from '../protocols/exchanges/wire.ts'
import type { Artifacts } from '../protocols/manifest.ts'
import { AUDIT_CHAIN } from '../protocols/records/any.ts'
import type { NodeRecord } from '../protocols/records/node.ts'
import type { Registry } from '../protocols/records/registry.ts'
import { type Clock, SECOND } from '../protocols/time.ts'
import type { Ledger } from '../protocols/trust/ledger.ts'
import { fetchArtifacts, fetchBundle } from './artifact-store.ts'
import { fromAnyPeer } from './bundle-fetcher.ts'
import { shuffled } from './discovery.ts'
import { Host, type Transports, within } from './host.ts'
import { addressesOf } from './peer-keys.ts'
import { RecordStore } from './record-store.ts'
import type { Level } from './storage.ts'

const DIAL_TIMEOUT = 5 * SECOND
const MAX_ARCHIVES_TRIED = 8

export interface VisitorInit {
  network: Id
  peers: Multiaddr[]
  transports: Transports
  clock: Clock
  /** Where to remember records between visits. Without it, nothing is kept. */
  level?: Level
}

/** Asks the federation without joining it. It verifies all that it hears, and leaves no record behind. */
export class Visitor {
  #peers: PeerId[] = []

  private constructor(
    private readonly addresses: Multiaddr[],
    readonly records: RecordStore,
    readonly host: Host,
  ) {}

  static async start({ network, peers, transports, clock, level }: VisitorInit): Promise<Visitor> {
    const records = await RecordStore.open(level ?? new MemoryLevel(), network, clock)
    const host = await Host.create({ records, clock, transports })
    await host.libp2p.start()
    return new Visitor(peers, records, host)
  }

  get ledger(): Ledger {
    return this.records.ledger
  }

  /** The registry in force. There is one after any `refresh` that succeeded. */
  get registry(): Registry {
    const { registry, network } = this.ledger
    if (!registry)
      throw new PulseError('incomplete', `no peer has the first registry of ${network}`, 'unknown')
    return registry
  }

  /** The peers that answered the last `refresh`, in the order in which they were given. */
  get peers(): PeerId[] {
    return this.#peers
  }

  /** Catches up from every peer that answers, so that one honest peer outweighs any that are stale. */
  async refresh({ roots = false } = {}): Promise<Registry> {
    const visit = async (address: Multiaddr): Promise<PeerId> => {
      const { remotePeer } = await this.#dial(address)
      const ask = this.host.asker(remotePeer)
      const heads = (await ask(HEADS, [])).filter(({ chain }) => roots || chain !== AUDIT_CHAIN)
      await catchUp({ ledger: this.ledger, ask, admit: (records) => this.records.admit(records) }, heads)
      return remotePeer
    }
    const visits = await Promise.allSettled(this.addresses.map(visit))
    const answered = visits.flatMap((each) => (each.status === 'fulfilled' ? [each.value] : []))
    this.#peers = answered.filter(
      (peer, index) => answered.findIndex((other) => other.equals(peer)) === index,
    )
    if (answered.length === 0) {
      const reasons = visits.map((each, index) => {
        return `\n  ${this.addresses[index]}: ${messageOf((each as PromiseRejectedResult).reason)}`
      })
      throw new PulseError('unreachable', `no peer answered${reasons.join('')}`, 'unknown')
    }
    return this.registry
  }

  /** Tries the peers in turn, and gives the first one's error if none succeeds. */
  async firstAnswer<T>(use: (ask: Ask) => Promise<T>): Promise<T> {
    const errors: unknown[] = []
    for (const peer of this.#peers) {
      try {
        return await use(this.host.asker(peer))
      } catch (error) {
        // Another peer's good copy must not cover up that this one's was changed.
        if (error instanceof PulseError && error.code === 'tampered') {
          throw new PulseError(error.code, `${error.message}, as served by ${peer}`)
        }
        errors.push(error)
      }
    }
    throw errors[0]
  }

  /** Like `firstAnswer`, but when the peers cannot say, as with central gone, it turns to archives they know. */
  async fromAuditSource<T>(use: (ask: Ask) => Promise<T>): Promise<T> {
    try {
      return await this.firstAnswer(use)
    } catch (error) {
      if (!(error instanceof PulseError) || error.answer !== 'unknown') throw error
      for (const record of await this.#archives()) {
        try {
          const { remotePeer } = await this.#dial(addressesOf(record))
          const answer = await use(this.host.asker(remotePeer))
          this.#peers = [remotePeer, ...this.#peers.filter((peer) => !peer.equals(remotePeer))]
          return answer
        } catch {
          // Anyone can claim to be an archive, so what one gets wrong says nothing about central.
        }
      }
      throw error
    }
  }

  async #archives(): Promise<NodeRecord[]> {
    await Promise.allSettled(
      this.#peers.map(async (peer) => this.records.admit(await this.host.asker(peer)(NODES, []))),
    )
    const records = this.records.directory.all().map(({ payload }) => payload)
    return shuffled(records.filter(({ archive }) => archive)).slice(0, MAX_ARCHIVES_TRIED)
  }

  #dial(address: Multiaddr | Multiaddr[]): Promise<Connection> {
    return within(DIAL_TIMEOUT, this.host.signal, (signal) => this.host.libp2p.dial(address, { signal }))
  }

  bundle(id: Id): Promise<Artifacts> {
    return fromAnyPeer(this.host, this.#peers, id, (source) => fetchBundle(id, source))
  }

  async artifact(id: Id): Promise<Uint8Array> {
    const found = await fromAnyPeer(this.host, this.#peers, id, (source) => fetchArtifacts([id], source))
    return found.get(id) as Uint8Array
  }

  stop(): Promise<void> {
    return this.host.stop()
  }
}
