import assert from 'node:assert/strict'
import type { DatabaseUrls } from '../cli/dev/nodes.ts'
import type { DevNode } from '../cli/dev/supervisor.ts'
import { unlockKey } from '../cli/files/key-file.ts'
import { adminClient } from '../cli/network/admin-client.ts'
import { compileBundle } from '../contracts/compile.ts'
import type { AdminClient } from '../protocols/admin/client.ts'
import { LIST_DECISIONS } from '../protocols/admin/decisions.ts'
import type { Id } from '../protocols/canonical.ts'
import type { SigningKey } from '../protocols/crypto/keys.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import type { Identity } from '../protocols/telemetry/batch.ts'
import { instant } from '../protocols/time.ts'
import { type BenchNetwork, startNetwork } from './network.ts'
import { drive, forCentral, type Unsigned } from './posting.ts'
import { benchBundleFiles, benchEvents } from './rule-set.ts'
import { times } from './timing.ts'

export const PEOPLE = 10_000
export const BATCH = 100
export const SENDERS = 32

/** A stride coprime to the number of people visits them all, in no order that a cache could use. */
export const identityOf = (number: number, people = PEOPLE): Identity =>
  `customer-${(number * 7919) % people}` as Identity

/** Deals things out to the senders in turn. */
export function dealt<T>(all: T[]): T[][] {
  return times(SENDERS, (sender) => all.filter((_, index) => index % SENDERS === sender))
}

/** A real federation with the 200 rules in force, its consenting customers, and the service that sends for them. */
export class Shop {
  readonly #sequences = new Map<string, number>()
  #events = 0
  #uncounted = 0

  private constructor(
    readonly federation: BenchNetwork,
    readonly key: SigningKey,
    readonly contract: Id,
    readonly people: number,
  ) {}

  static async open({
    people = PEOPLE,
    edges = 0,
    files = benchBundleFiles(),
    databases = undefined as DatabaseUrls | undefined,
  } = {}) {
    const bundle = compileBundle(files)
    const federation = await startNetwork(bundle, edges, databases)
    const key = await unlockKey({ key: federation.keys.service })
    const shop = new Shop(federation, key, bundle.id, people)
    const consent = { 'analytics.usage': true, personalization: true }
    await shop.send(
      times(people, (index) => ({ identity: `customer-${index}`, consent })),
      'applied',
    )
    return shop
  }

  get central(): DevNode {
    return this.federation.nodes[0]
  }

  get edge(): DevNode {
    return this.federation.nodes[1] as DevNode
  }

  get url(): string {
    return this.central.public_url as string
  }

  get dir(): string {
    return this.federation.dir
  }

  /** New events, about each customer in turn. Their ids ascend, as ULIDs do. */
  events(count: number) {
    const emitted_at = instant(Date.now())
    return benchEvents(count, this.#events + 1).map((event) => {
      const number = this.#events++
      const event_id = `event-${String(number).padStart(9, '0')}`
      return { identity: identityOf(number, this.people), event_id, emitted_at, ...event }
    })
  }

  /** The next batch of a stream, or with none a batch that may overtake others. */
  batch(items: object[], id?: string, key = this.key, rest?: object): Unsigned {
    const sequence = (this.#sequences.get(`${id}`) ?? 0) + 1
    this.#sequences.set(`${id}`, sequence)
    const batch = {
      ...{ version: 1, network: this.federation.network, channel: MAIN_CHANNEL, contract_id: this.contract },
      ...{ signed_at: instant(Date.now()), stream: id && { id, sequence, lowest: sequence }, items, ...rest },
    }
    return { key, body: Buffer.from(JSON.stringify(batch)), items: items.length }
  }

  /** The items in full batches, for each sender. */
  batches(items: object[]): Unsigned[][] {
    const all = times(Math.ceil(items.length / BATCH), (at) => items.slice(at * BATCH, (at + 1) * BATCH))
    return dealt(all).map((own, sender) => own.map((each) => this.batch(each, `sender-${sender}`)))
  }

  /** Returns how many items central took a second. */
  send(items: object[], status?: string): Promise<number> {
    return drive(
      this.url,
      this.batches(items).map((own) => own.map(forCentral)),
      status,
    )
  }

  get admin(): AdminClient {
    return adminClient({ dir: this.central.dir })
  }

  async decisionIds(): Promise<string[]> {
    const ids: string[] = []
    for await (const { decisions } of this.admin.pages(LIST_DECISIONS))
      ids.push(...decisions.map(({ decision_id }) => decision_id))
    return ids
  }

  /** Leaves the events so far out of `checkAndStop`, since they were too old for any rule. */
  countFromHere(): void {
    this.#uncounted = this.#events
  }

  /** Throws unless about one event in ten has led to a decision, and stops either way. */
  async checkAndStop(): Promise<void> {
    const share =
      (await this.decisionIds().finally(() => this.stop())).length / (this.#events - this.#uncounted)
    assert(share > 0.05 && share < 0.14, `${share} of the events led to a decision, not about one in ten`)
  }

  stop(): Promise<void> {
    return this.federation.stop()
  }
}
