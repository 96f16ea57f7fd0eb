import { generateKeyPairFromSeed } from '@libp2p/crypto/keys'
import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Id } from '../protocols/canonical.ts'
import { type SigningKey, signingKey } from '../protocols/crypto/keys.ts'
import { messageOf, PulseError } from '../protocols/errors.ts'
import { ARTIFACTS, PUBLISH, type Publication, RECORDS, recordsIn } from '../protocols/exchanges/records.ts'
import { TIME } from '../protocols/exchanges/time.ts'
import { MAX_ADDRESSES, type NodeRecord, type Profile } from '../protocols/records/node.ts'
import { encodeRecord, sign } from '../protocols/records/signed.ts'
import { Job } from '../protocols/runtime/job.ts'
import type { Log } from '../protocols/runtime/log.ts'
import { type Clock, DAY, instant, MINUTE } from '../protocols/time.ts'
import type { Ledger } from '../protocols/trust/ledger.ts'
import { ArtifactStore } from './bundles/artifact-store.ts'
import { bundlesNamed } from './bundles/fetcher.ts'
import { BundleFollower } from './bundles/follower.ts'
import { Host } from './host/host.ts'
import { keyOf, peerAt } from './host/peer-keys.ts'
import { RelayReservations } from './host/relay-reservations.ts'
import type { Transports } from './host/stack.ts'
import { Republisher } from './kademlia/republisher.ts'
import type { IsProxy } from './limits/address-groups.ts'
import type { Resolve } from './limits/private-addresses.ts'
import { Dialer } from './peers/dialer.ts'
import { NodeDiscovery } from './peers/discovery.ts'
import { NeighbourSync } from './peers/neighbour-sync.ts'
import { NetworkClock } from './peers/network-clock.ts'
import { ReplicaSelector } from './peers/replica-selector.ts'
import { VouchedPeers } from './peers/vouched-peers.ts'
import type { Level } from './storage/level.ts'
import { RecordStore } from './storage/record-store.ts'

export interface PeerInit {
  network: Id
  level: Level
  seed: Uint8Array
  profile: Profile
  /** The channels to relay and to store bundles for. By default, all that the registry names. */
  channels: string[] | undefined
  /** Whether to tell others that this node keeps the audit log's headers. */
  archive?: boolean
  /** Whether the node's record offers its channels to senders. True by default. */
  relays?: boolean
  transports: Transports
  resolve?: Resolve
  listen: string[]
  announce: string[]
  maxConnections?: number
  isProxy?: IsProxy
  peers: Multiaddr[]
  /** The nodes through which this one is reached, if it cannot be dialled. */
  reachableVia: Multiaddr[]
  /** The ids of the peers that may be reached through this one. Central always may. */
  circuitsFor: string[]
  clock: Clock
  /** A clock that never jumps. By default, `performance.now()`. */
  monotonic?: Clock
  log: Log
}

/** A member of the federation: it keeps, serves and spreads records and bundles. */
export class Peer {
  readonly neighbours: NeighbourSync
  readonly dialer: Dialer
  readonly replicas: ReplicaSelector
  readonly republisher: Republisher
  readonly reservations: RelayReservations
  /** Set only on central, which checks its records and its clock against these peers. */
  readonly vouched: VouchedPeers | undefined
  readonly #bundleJob: BundleFollower
  readonly #selfJob: Job

  private constructor(
    private readonly init: PeerInit,
    readonly key: SigningKey,
    readonly records: RecordStore,
    readonly artifacts: ArtifactStore,
    readonly host: Host,
    readonly time: NetworkClock,
  ) {
    const { log, clock } = init
    this.neighbours = new NeighbourSync(host, records, log, () => {
      this.#bundleJob.wake()
      if (this.neighbours.all.length === 1) this.republisher.republishAll()
    })
    this.dialer = new Dialer(host, records, init.peers, log)
    this.replicas = new ReplicaSelector(this.dialer, records.ledger, key.publicKey)
    this.republisher = new Republisher({ host, records, artifacts, self: key.publicKey, clock, log })
    this.reservations = new RelayReservations(host, init.reachableVia, log)
    const relays = init.reachableVia.map((address) => `${peerAt(address)}`)
    const { dialer, neighbours } = this
    const configured = [...init.circuitsFor, ...relays]
    if (init.profile === 'central')
      this.vouched = new VouchedPeers({ host, records, dialer, neighbours, time, configured, log })
    this.#bundleJob = new BundleFollower({
      host,
      artifacts,
      wanted: () => this.channels.map((name) => bundlesNamed(this.ledger, [name], clock())),
      peers: () => this.neighbours.ranked().map(({ id }) => id),
      log,
    })
    this.#selfJob = new Job(
      () => this.#describeSelf(),
      (error) => log.error({ error: messageOf(error) }, 'cannot store the node record'),
    )
  }

  static async create(init: PeerInit): Promise<Peer> {
    const { level, network, seed, transports, listen, log } = init
    const time = new NetworkClock(init.clock, init.monotonic)
    const clock = time.now
    const key = signingKey(seed)
    const records = await RecordStore.open(level, network, clock)
    const privateKey = await generateKeyPairFromSeed('Ed25519', seed)
    const peerDiscovery = [() => new NodeDiscovery(records, key.publicKey)]
    records.protect(key.publicKey)
    const announce = [...init.announce, ...init.reachableVia.map((relay) => `${relay}/p2p-circuit`)]
    const grantsReservation = (peer: PeerId): boolean => {
      const peerKey = keyOf(peer)
      return init.circuitsFor.includes(`${peer}`) || (peerKey !== undefined && records.isCentral(peerKey))
    }
    const serving = {
      privateKey,
      listen,
      announce,
      maxConnections: init.maxConnections,
      isProxy: init.isProxy,
      peerDiscovery,
      grantsReservation,
      log,
    }
    const configured = [...init.peers, ...init.reachableVia]
    const host = await Host.create({ records, clock, transports, configured, resolve: init.resolve, serving })
    return new Peer({ ...init, clock }, key, records, await ArtifactStore.open(level), host, time)
  }

  get ledger(): Ledger {
    return this.records.ledger
  }

  get channels(): string[] {
    return this.ledger.channelNames.filter((name) => this.init.channels?.includes(name) ?? true)
  }

  /** Whether the clock is reliable enough to delete expired data. */
  readonly mayDelete = (): boolean => this.vouched?.mayDelete ?? true

  /** The versions under which this node takes events on a channel, newest first. */
  readonly accepted = (channel: string): Id[] =>
    this.channels.includes(channel) ? this.ledger.channel(channel, this.init.clock()).accepted : []

  async start(): Promise<void> {
    const { host, records, artifacts } = this
    await host.serve(RECORDS, (range) => recordsIn(this.ledger, range))
    await host.serve(ARTIFACTS, artifacts.read)
    await host.serve(PUBLISH, (publication) => this.publish(publication))
    await host.serve(TIME, () => ({
      now: instant(this.time.own()),
      cut_off: this.vouched?.isCutOff ?? false,
    }))
    await this.neighbours.start()
    records.subscribe((changed) => {
      if (changed.length > 0 && changed.every(({ payload }) => payload.type === 'node')) return
      this.#bundleJob.wake()
      // Only a registry, or the choice between two, changes the channels that the node's record lists.
      if (changed.length === 0 || changed.some(({ payload }) => payload.type === 'registry'))
        this.#selfJob.wake()
    })
    host.libp2p.addEventListener('self:peer:update', () => this.#selfJob.wake())

    await records.markReached(this.key.publicKey)
    await host.libp2p.start()
    await this.#describeSelf()
    this.#selfJob.wake()
    this.republisher.start()
    this.dialer.start()
    this.reservations.start()
    this.vouched?.start()
  }

  async stop(): Promise<void> {
    const parts = [this.dialer, this.neighbours, this.republisher, this.#bundleJob, this.#selfJob, this.host]
    await Promise.all([this.reservations, this.vouched, ...parts].map((part) => part?.stop()))
  }

  /**
   * Publishes a new record with the bundle that it names. The bundle is stored first, so a stored pointer
   * never lacks its bundle.
   */
  async publish({ record: bytes, artifacts }: Publication): Promise<Id> {
    const validation = this.records.judge(bytes)
    if (validation.status === 'refused') throw new PulseError(validation.code, validation.message)
    const { payload } = validation.record
    if (payload.type === 'pointer' && payload.current_contract) {
      await this.artifacts.addBundle(payload.current_contract, async () => artifacts)
    }
    const [admission = validation] = await this.records.admit([bytes])
    if (admission.status === 'refused') throw new PulseError(admission.code, admission.message)
    // Node records are not put into the DHT here, because anyone can sign any number of them. Each node puts
    // its own.
    if (admission.status === 'stored' && payload.type !== 'node') this.republisher.put(admission.record)
    return admission.record.id
  }

  reachCentral(): Promise<PeerId> {
    return this.replicas.reach()
  }

  /** Signs a new node record when the node's details change, and daily so that the old one never expires. */
  async #describeSelf(): Promise<number> {
    const now = this.init.clock()
    const details = {
      profile: this.init.profile,
      addresses: this.host.libp2p.getMultiaddrs().slice(0, MAX_ADDRESSES).map(String),
      channels: this.init.relays === false ? [] : this.channels,
      archive: this.init.archive ? (true as const) : undefined,
    }
    const held = this.records.directory.toSupersede(this.key.publicKey)?.payload
    const issued = held ? Date.parse(held.issued_at) : 0
    const isCurrent = held && JSON.stringify({ ...held, ...details }) === JSON.stringify(held)
    if ((isCurrent && now - issued < DAY) || this.host.signal.aborted) return MINUTE

    const payload: NodeRecord = {
      type: 'node',
      version: 1,
      network: this.ledger.network,
      key: this.key.publicKey,
      ...details,
      issued_at: instant(Math.max(now, issued + 1)),
    }
    const [admission] = await this.records.admit([encodeRecord(sign(payload, this.key))])
    if (admission?.status === 'stored') this.republisher.put(admission.record)
    return MINUTE
  }
}
