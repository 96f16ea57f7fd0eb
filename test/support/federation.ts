import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import { tcp } from '@libp2p/tcp'
import { multiaddr } from '@multiformats/multiaddr'
import { ulid } from 'ulid'
import { expect, onTestFinished } from 'vitest'
import { CentralConfig } from '../../central/config.ts'
import { keyringOf, publicKeysOf } from '../../central/keys.ts'
import { rotationStatement } from '../../central/people/rotation/statement.ts'
import { centralRole } from '../../central/role.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { serviceThrough } from '../../cli/emit/service-client.ts'
import { NodeConfig } from '../../daemon/config.ts'
import { edgeRole } from '../../daemon/edge.ts'
import { startNode } from '../../daemon/node.ts'
import { LightClient } from '../../dht/light-client.ts'
import { toHex, toUtf8 } from '../../protocols/bytes.ts'
import { idOf } from '../../protocols/canonical.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { signMessage } from '../../protocols/telemetry/message.ts'
import { instant } from '../../protocols/time.ts'
import { grant, order, shopBundle } from './bundles.ts'
import { ownPort } from './ports.ts'
import { answerInProcess } from './questions.ts'
import {
  ANCHORS,
  genesis,
  key,
  pointerAfter,
  registryAfter,
  SIGNERS,
  seedOf,
  signedBy,
  T0,
} from './records.ts'
import { scratch } from './scratch.ts'

export const TOKEN = 'the admin token of every test node'

export const centralSeeds = (names = {}) => ({
  version: 1,
  ...Object.fromEntries(
    ['action', 'sealing', 'audit'].map((use) => [
      use,
      (names[use] ?? [use]).map((name) => toHex(seedOf(name))),
    ]),
  ),
})

/** Real nodes in this process, on loopback, under one clock that the test moves. All stop with the test. */
export class Federation {
  /** Unset, the nodes run on the real clock, as commands do. */
  now = T0
  clock = () => this.now ?? Date.now()
  /** How far a node's clock is ahead of that, by the node's name. */
  skews = {}
  logs = []
  /** What central's key file holds. */
  seeds = centralSeeds()
  #running = new Set()
  #people = 0
  #dirs = new Map()

  static async found({ registry = {}, urls = {}, isLive = false } = {}) {
    const keys = await keyringOf(centralSeeds())
    const first = genesis({ central: publicKeysOf(keys, key('central').publicKey), ...registry })
    const federation = Object.assign(new Federation(), { first, network: idOf(first), urls })
    if (isLive) federation.now = undefined
    onTestFinished(() => Promise.all([...federation.#running].map((part) => part.stop())))
    return federation
  }

  /** Central with a bundle in force. */
  static async withCentral({ bundle = shopBundle(), ...options } = {}) {
    const federation = await Federation.found(options)
    const central = await federation.central()
    await federation.publish(central, bundle)
    return { federation, central, bundle }
  }

  get nodes() {
    return [...this.#running].filter((part) => 'peer' in part)
  }

  dirOf(name) {
    if (!this.#dirs.has(name)) this.#dirs.set(name, scratch())
    return this.#dirs.get(name)
  }

  async #start(
    name,
    createRole,
    { peers = [], founds = false, peerKey = name, freeBytes, createGateway, ...config },
  ) {
    const write = (details, message) => this.logs.push({ node: name, message, ...details })
    const node = await startNode({
      dir: this.dirOf(name),
      files: [],
      network: this.network,
      config: NodeConfig.parse({
        version: 1,
        reports: false,
        listen: [`/ip4/127.0.0.1/tcp/${await ownPort()}`],
        peers: peers.map(({ address }) => address),
        ...config,
      }),
      peerSeed: seedOf(peerKey),
      adminToken: TOKEN,
      genesis: founds ? encodeRecord(signedBy(this.first, ...ANCHORS)) : undefined,
      createRole,
      createGateway,
      freeBytes,
      clock: () => this.clock() + (this.skews[name] ?? 0),
      monotonic: this.clock,
      log: { debug: write, info: write, warn: write, error: write },
    })
    this.#running.add(node)
    const admin = async (path, method = 'GET', body = {}) =>
      (
        await fetch(node.adminUrl + path, {
          method,
          headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' },
          body: method === 'POST' ? JSON.stringify(body) : undefined,
        })
      ).json()
    return Object.assign(node, {
      name,
      address: node.peer.host.libp2p.getMultiaddrs()[0]?.toString(),
      ledger: node.peer.ledger,
      admin,
      seal: () => admin('/api/audit/seal', 'POST'),
      decisions: async () => (await admin('/api/decisions')).decisions,
      sequence: (channel = 'pulse/main') => node.status().channels[channel]?.monotonic_seq,
      problems: () => node.status().problems.map(({ code }) => code),
    })
  }

  /** The same name gives the same key and folder, and so restarts a node that was stopped. */
  edge(name, { queueBytes = 1 << 24, ...options } = {}) {
    return this.#start(name, edgeRole({ queueBytes }), options)
  }

  async central({ name = 'central', central = {}, ...options } = {}) {
    const public_listen = `127.0.0.1:${await ownPort()}`
    const role = centralRole({
      dir: this.dirOf(name),
      config: CentralConfig.parse({ public_listen, ...this.urls, ...central }),
      readKeyring: () => keyringOf(this.seeds),
      identityKey: seedOf('identity'),
      startQuestionThread: answerInProcess,
    })
    return this.#start(name, role, { profile: 'central', founds: true, ...options })
  }

  /** An edge that has caught up with its first peer. */
  async edgeBeside(name, peer, options) {
    const edge = await this.edge(name, { peers: [peer], ...options })
    await expect.poll(() => edge.ledger.registry && edge.sequence()).toBe(peer.sequence())
    await expect.poll(edge.problems).not.toContain('bundle_missing')
    return edge
  }

  /** Signs the next pointer and hands it to a node. No bundle means a halt. */
  async publish(node, bundle, { signers = SIGNERS, channel = 'pulse/main', ...overrides } = {}) {
    const previous = node.ledger.channel(channel, this.clock()).history.at(-1)?.payload
    const payload = pointerAfter(this.network, previous, bundle?.id ?? null, {
      at: this.clock(),
      channel,
      ...overrides,
    })
    await this.hand(node, signedBy(payload, ...signers), bundle)
    return payload
  }

  /** Signs the next registry and hands it to a node. */
  async amend(node, overrides, anchors = ANCHORS) {
    const payload = registryAfter(node.ledger.registry, overrides)
    await this.hand(node, signedBy(payload, ...anchors))
    return payload
  }

  /** Two signers start a rotation of the salt. It goes on in the background. */
  async rotateSalt(central) {
    const rotation_id = ulid()
    const { signatures } = signedBy(rotationStatement(this.network, rotation_id), ...SIGNERS)
    const path = '/api/identity/rotations'
    await central.admin(path, 'POST', { rotation_id, signature: signatures[0], reason: 'yearly' })
    await central.admin(`${path}/approve`, 'POST', { rotation_id, signature: signatures[1] })
  }

  /** Makes central decide once for each of some new people. */
  async decide(central, count) {
    const people = Array.from({ length: count }, () => `person-${this.#people++}`)
    if (this.now) this.now++
    return this.post(
      central,
      people.flatMap((each) => [grant(each), order(each, 'a'), order(each, 'b')]),
    )
  }

  hand(node, record, bundle) {
    return node.peer.publish({
      record: encodeRecord(record),
      artifacts: [...(bundle?.artifacts.values() ?? [])],
    })
  }

  async lightClient(...nodes) {
    const peers = nodes.map(({ address }) => multiaddr(address))
    const lightClient = await LightClient.start({
      network: this.network,
      peers,
      transports: [tcp()],
      clock: this.clock,
    })
    this.#running.add(lightClient)
    return lightClient
  }

  /** A service's stream, as `pulse emit` opens one. */
  async sender(nodes, { as = 'billing', channel, ...options } = {}) {
    const lightClient = await this.lightClient(...[nodes].flat())
    const service = serviceThrough(lightClient, { key: key(as), channel, clock: this.clock })
    this.#running.add({ stop: () => service.shutdown({ timeout: 0 }) })
    return service.stream(options)
  }

  /** Posts a batch to central over HTTP. `outcomes` has each item's status, or its reason if rejected. */
  async post(central, items, { as = 'billing', channel = 'pulse/main', ...overrides } = {}) {
    const contract_id = central.ledger.channel(channel, this.clock()).accepted[0] ?? null
    const batch = {
      version: 1,
      network: this.network,
      channel,
      contract_id,
      signed_at: instant(this.clock()),
      items,
    }
    const body = toUtf8(JSON.stringify({ ...batch, ...overrides }))
    const signature = Buffer.from(signMessage('batch', key(as), body, true)).toString('base64url')
    const response = await fetch(`${central.role.publicUrl}/api/events/ingest`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'pulse-signature': signature },
      body,
    })
    const receipt = await response.json()
    return { code: response.status, ...receipt, outcomes: receipt.results?.map(outcomeOf) }
  }

  /** Runs `work` on central's own database, as its operator could. */
  async inDatabase(work, name = 'central', isReader = false) {
    const database = await openDatabase(this.urls.database, join(this.dirOf(name), 'central.sqlite'), {
      isReader,
    })
    // Central may be in the middle of a transaction, whose lock this thread would wait for in vain.
    await setImmediate()
    return database.transaction(work).finally(() => database.close())
  }

  /** It takes no write lock, for which this thread would wait in vain while central is in a transaction. */
  rows(table) {
    return this.inDatabase((tx) => tx.on().selectFrom(table).selectAll().execute(), 'central', true)
  }
}

export const outcomeOf = ({ status, reason }) => reason ?? status
