import assert from 'node:assert/strict'
import { blake3 } from '#primitives'
import { SEAL_EPOCH } from '../protocols/admin/audit.ts'
import { LIST_DECISIONS } from '../protocols/admin/decisions.ts'
import { ERASE_SUBJECT } from '../protocols/admin/rights.ts'
import { hashHeader, hashRecordId, idHashOf, indexOf } from '../protocols/audit/header.ts'
import { verifyInclusion } from '../protocols/audit/merkle.ts'
import { checkRoots } from '../protocols/audit/roots.ts'
import { bytesOf } from '../protocols/crypto/keys.ts'
import { PROOF } from '../protocols/exchanges/audit.ts'
import { DAY, instant } from '../protocols/time.ts'
import { Fixture } from './fixture.ts'
import type { Row, Side } from './measure.ts'
import { checkReceipts, forCentral, post } from './posting.ts'
import { visitorOf } from './relay.ts'
import { hourlyRuns } from './retention.ts'
import { PEOPLE, Shop } from './shop.ts'
import { inTurn, percentile, timed, times } from './timing.ts'

// The same work at ten times the size and at the usual one. At a ratio of 1, its cost does not grow.

const EVENTS_EACH = 5
const EPOCHS = 20
const LONG_HISTORY = 100_000

async function grownShop(size: number): Promise<Shop> {
  const shop = await Shop.open({ people: size * PEOPLE, edges: 1 })
  for (let epoch = 0; epoch < size * EPOCHS; epoch++) {
    await shop.send(shop.events((PEOPLE * EVENTS_EACH) / EPOCHS))
    await shop.admin.call(SEAL_EPOCH)
  }
  return shop
}

const shops = new Fixture(async () => {
  const [large, usual] = await Promise.all([grownShop(10), grownShop(1)])
  return { large, usual, stop: () => large.stop().finally(() => usual.stop()) }
})

function atBothSizes(name: string, unit: string, sideOf: (shop: Shop) => Side | Promise<Side>): Row {
  return {
    name,
    unit,
    baseline: 'a tenth of the subjects, events and epochs',
    isDuration: true,
    rounds: 3,
    fixture: shops,
    async setup() {
      const { large, usual } = await shops.get()
      return { pulse: await sideOf(large), baseline: await sideOf(usual) }
    },
  }
}

/** The median time from posting an event by itself until its receipt, which follows the commit. */
async function oneByOne(shop: Shop, events: object[]): Promise<number> {
  const batches = events.map((event) => forCentral(shop.batch([event], 'alone')))
  const receipts: string[] = []
  const durations = await inTurn(batches.length, async (index) =>
    receipts.push(await post(shop.url, batches[index] ?? assert.fail())),
  )
  checkReceipts(receipts, events.length)
  return percentile(durations, 50)
}

const catchUp = atBothSizes('scale-catch-up', 'ms for each epoch', (shop) => async () => {
  const visitor = await visitorOf(shop, shop.edge)
  const ms = await timed(() => visitor.refresh({ roots: true })).finally(() => visitor.stop())
  const { length } = checkRoots(visitor.ledger).roots
  assert(length >= (EPOCHS * shop.people) / PEOPLE)
  return ms / length
})

const proof = atBothSizes('scale-proof', 'ms for a proof', async (shop) => {
  const ids = await shop.decisionIds()
  return async () => {
    const visitor = await visitorOf(shop, shop.central)
    await visitor.refresh({ roots: true })
    const { roots } = checkRoots(visitor.ledger)
    const durations = await inTurn(50, async (index) => {
      const id = ids[(index * 7919) % ids.length] as string
      const { epoch, header, path } = await visitor.firstAnswer((ask) => ask(PROOF, id))
      const { range, record_count: size, merkle_root } = roots[epoch - 1]?.payload ?? assert.fail()
      const place = { index: indexOf(header) - range.from, size, leafHash: hashHeader(header) }
      assert(verifyInclusion(blake3, { ...place, proof: path, root: bytesOf(merkle_root) }))
      assert.equal(Buffer.compare(idHashOf(header), hashRecordId(id)), 0)
    }).finally(() => visitor.stop())
    return percentile(durations, 50)
  }
})

const ingest = atBothSizes('scale-ingest', 'µs for each event', (shop) => async () => {
  return 1e6 / (await shop.send(shop.events(9600)))
})

/** A rule with no other condition wants this of everybody, once. */
const DECISIVE = {
  event_type: 'shop.viewed',
  fields: { amount_cents: 20_000, country: 'DE', items: 1, plan: 'pro' },
}

const decision = atBothSizes(
  'scale-decision',
  'ms from an event to its stored decision',
  (shop) => async () => {
    const before = (await shop.decisionIds()).at(-1)
    const ms = await oneByOne(
      shop,
      shop.events(100).map((event) => ({ ...event, ...DECISIVE })),
    )
    const { decisions } = await shop.admin.call(LIST_DECISIONS, { after: before })
    assert(decisions.length >= 80, `only ${decisions.length} of 100 events led to a decision`)
    return ms
  },
)

const retention = atBothSizes('scale-retention', 'ms for a run in which 2,000 events expire', hourlyRuns)

/** Each erasure follows some ingest, which leaves pages to clear. The events are never about those who were erased. */
const erasure = atBothSizes('erasure', 'ms until the files are clear', (shop) => {
  const erased = new Set<string>()
  return async () => {
    const durations: number[] = []
    for (let count = 0; count < 5; count++) {
      const events = shop.events(500).filter(({ identity }) => !erased.has(identity))
      await shop.send(events)
      const { identity } = events[0] ?? assert.fail()
      erased.add(identity)
      durations.push(
        await timed(async () => assert((await shop.admin.call(ERASE_SUBJECT, { identity })).found)),
      )
    }
    return percentile(durations, 50)
  }
})

const subject: Row = {
  name: 'scale-subject',
  unit: 'ms for an event of a subject who has 100,000',
  baseline: 'subjects who have ten',
  isDuration: true,
  rounds: 3,
  async setup() {
    const shop = await Shop.open({ people: 1000 })
    await shop.send(shop.events(10 * shop.people))
    // The history is longer than every window, so that old events keep leaving them.
    const [start, step] = [Date.now() - 31 * DAY, (31 * DAY) / LONG_HISTORY]
    const about = (event: object) => ({ ...event, identity: 'customer-0' })
    const history = shop.events(LONG_HISTORY).map((event, index) => {
      return about({ ...event, emitted_at: instant(start + index * step) })
    })
    for (const part of times(100, (at) => history.slice(1000 * at, 1000 * (at + 1)))) await shop.send(part)
    const others = () => shop.events(100).filter(({ identity }) => identity !== 'customer-0')
    return {
      pulse: () => oneByOne(shop, shop.events(100).map(about)),
      baseline: () => oneByOne(shop, others()),
      close: () => shop.stop(),
    }
  },
}

export const SCALING = [catchUp, proof, ingest, decision, retention, erasure, subject]
