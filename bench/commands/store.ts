import { randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { readBundleFolder } from '../../cli/bundles/folder.ts'
import { createDevNetwork, type DevNetwork, publishBundle } from '../../cli/dev/network.ts'
import { startNodes, untilNodesSynced } from '../../cli/dev/nodes.ts'
import { writeBundle } from '../../cli/dev/showcase.ts'
import { type DevNode, NodeSupervisor } from '../../cli/dev/supervisor.ts'
import { unlockKey, unlockSeed } from '../../cli/files/key-file.ts'
import { withSettings } from '../../cli/node/config.ts'
import { NodeFolder } from '../../cli/node/folder.ts'
import { queryPseudonym } from '../../client/query-pseudonym.ts'
import type { Id } from '../../protocols/canonical.ts'
import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { openingKey } from '../../protocols/crypto/sealing.ts'
import { MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { DAY, instant, pause, SECOND } from '../../protocols/time.ts'
import { checkReceipts, forCentral, post } from '../posting.ts'
import { randomFrom } from '../rule-set.ts'
import { times } from '../timing.ts'
import { multiply } from './multiply.ts'

/** This many people are ingested. A larger store holds copies of their rows. */
export const INGESTED = 10_000
export const EVENTS_EACH = 10
const CONSENT = {
  'analytics.usage': true,
  personalization: true,
  'marketing.attribution': true,
  experiments: true,
}

export const customer = (number: number): string => `customer-${number}`

/** With the demo's own rule for a basket, this makes one decision for each person on average. */
const BANNER_RULE = `rule:
  id: basket-banner
  on_event: { type: shop.basket_filled }
  then: { propose_action: show_ui_banner, params: { banner_id: free_shipping } }
`

/** Ten events in the last twelve weeks. Some customers stopped ordering long ago, and two in three fill a basket now. */
function historyOf(number: number, random: () => number, now: number): object[] {
  const identity = customer(number)
  const event = (event_type: string, fields: object, daysAgo: number) => {
    const emitted_at = instant(Math.floor(now - daysAgo * DAY))
    return { identity, event_type, event_id: randomUUID(), emitted_at, fields }
  }
  const [left, hasBasket] = [1 + 75 * random() ** 2, number % 3 > 0]
  const search = () => ({
    query_hmac: queryPseudonym('0'.repeat(32), `query ${Math.floor(1000 * random())}`),
  })
  const order = () => ({ total_cents: 900 + Math.floor(3000 * random()), item_count: 1 })
  return [
    event('app.installed', { utm_source: ['search', 'social', 'newsletter'][number % 3] }, 84),
    ...times(2, () => event('search.performed', search(), 1 + 20 * random())),
    ...times(hasBasket ? 6 : 7, () => event('shop.order_placed', order(), left + (83 - left) * random())),
    ...(hasBasket ? [event('shop.basket_filled', { basket: `basket-${number}` }, 0)] : []),
  ]
}

/** A central with an edge, on SQLite, under the demo's bundle. Its folder can be opened again. */
export class Store {
  readonly #supervisor = new NodeSupervisor((dir) => console.error(`the node in ${dir} has stopped`))
  nodes: DevNode[] = []
  #contract: Id | undefined

  private constructor(
    readonly dir: string,
    readonly people: number,
    readonly federation: DevNetwork,
    private readonly service: SigningKey,
  ) {}

  /** Builds the store unless `dir` has it. Its nodes are not running afterwards. */
  static async in(dir: string, people: number): Promise<Store> {
    const federation = await createDevNetwork(dir)
    const service = await unlockKey({ key: federation.keys.service })
    const built = join(dir, 'built')
    if (!existsSync(built)) {
      const store = new Store(dir, INGESTED, federation, service)
      await store.#ingest().finally(() => store.stop())
      // The first retention run under a bundle goes through everybody, which an old store has long done.
      const again = new Store(dir, INGESTED, federation, service)
      await again
        .start()
        .then(() => pause(10 * SECOND))
        .finally(() => again.stop())
      await multiply(federation.centralDir, people / INGESTED, service.publicKey)
      await writeFile(built, '')
    }
    return new Store(dir, people, federation, service)
  }

  get central(): DevNode {
    return this.nodes[0] as DevNode
  }

  get bundleDir(): string {
    return join(this.dir, 'bundle')
  }

  async start(): Promise<void> {
    this.nodes = await startNodes(this.#supervisor, this.dir, this.federation, { edges: 1 })
  }

  /** Puts the bundle's folder in force. */
  async publish(): Promise<void> {
    const { network, keys } = this.federation
    const bundle = await readBundleFolder(this.bundleDir)
    const federation = { network, peer: [this.central.multiaddr] }
    await untilNodesSynced(this.nodes, await publishBundle(federation, keys.signers, bundle, true))
    this.#contract = bundle.id
  }

  async send(items: object[], status?: string): Promise<void> {
    const batch = { version: 1, network: this.federation.network, channel: MAIN_CHANNEL, items }
    const body = JSON.stringify({ ...batch, contract_id: this.#contract, signed_at: instant(Date.now()) })
    const signed = forCentral({ key: this.service, body: Buffer.from(body), items: items.length })
    checkReceipts([await post(this.central.public_url as string, signed)], items.length, status)
  }

  stop(): Promise<void> {
    return this.#supervisor.stop()
  }

  async #ingest(): Promise<void> {
    const { config } = new NodeFolder(this.federation.centralDir)
    const sealingKeyOf = async (key: string) => (await openingKey(await unlockSeed({ key }))).publicKey
    const operators = await Promise.all(this.federation.keys.anchors.map(sealingKeyOf))
    const settings = {
      'central.shadow.mode': 'shadow',
      'central.journal_dir': join(this.dir, 'journal'),
      'backup.dir': join(this.dir, 'backups'),
      'backup.keys': operators,
      'backup.identity_keys': operators,
    }
    await writeFile(config, withSettings(await readFile(config, 'utf8'), settings))
    await writeBundle(this.bundleDir)
    await writeFile(join(this.bundleDir, 'rules/basket-banner.yaml'), BANNER_RULE)
    await this.start()
    await this.publish()
    const random = randomFrom(1)
    for (let first = 0; first < INGESTED; first += 100) {
      const numbers = times(100, (index) => first + index)
      const grantOf = (number: number) => ({
        identity: customer(number),
        consent: CONSENT,
        tenant: number % 50,
      })
      await this.send(numbers.map(grantOf), 'applied')
      await this.send(numbers.flatMap((number) => historyOf(number, random, Date.now())))
    }
  }
}
