import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { newSeed, signingKey } from '../protocols/crypto/keys.ts'
import { toBase64url } from '../protocols/devices/base64url.ts'
import { makeCall } from '../protocols/devices/call.ts'
import { currentConsentToken } from '../protocols/devices/consent-token.ts'
import { makePairingToken } from '../protocols/devices/pairing.ts'
import type { Row } from './measure.ts'
import { startPostgres } from './postgres.ts'
import { drive, forBaseline, forCentral, type Unsigned } from './posting.ts'
import { dealt, identityOf, Shop } from './shop.ts'
import { times } from './timing.ts'

export const ROUND = 16_000
const DEVICES = 1000

export const INGEST = {
  unit: 'events/s',
  baseline: 'fastify checking one signature a batch and inserting into one table, with group commit',
  aim: 0.5,
}

/** Both sides get the same bytes in a round, each under the signature that it expects. */
export async function sidesOver(
  shop: Shop,
  nextRound: () => Unsigned[][],
  database = join(shop.dir, 'plain.sqlite'),
) {
  const plain = fork(new URL('ingest-baseline.ts', import.meta.url), [database])
  const [plainUrl] = (await once(plain, 'message')) as [string]
  let senders: Unsigned[][] = []
  return {
    pulse() {
      senders = nextRound()
      return drive(
        shop.url,
        senders.map((own) => own.map(forCentral)),
      )
    },
    baseline: () =>
      drive(
        plainUrl,
        senders.map((own) => own.map(forBaseline)),
      ),
    async close() {
      if (plain.kill()) await once(plain, 'exit')
      await shop.checkAndStop()
    },
  }
}

export const ingest: Row = {
  name: 'ingest',
  ...INGEST,
  atLeast: 0.35,
  async setup() {
    const shop = await Shop.open()
    return sidesOver(shop, () => shop.batches(shop.events(ROUND)))
  },
}

export const ingestPostgres: Row = {
  name: 'ingest-postgres',
  ...INGEST,
  atLeast: 0.3,
  async setup() {
    const { newDatabase, stop } = await startPostgres()
    const databases = { database: await newDatabase('pulse'), identityDatabase: await newDatabase('people') }
    const shop = await Shop.open({ databases })
    const sides = await sidesOver(shop, () => shop.batches(shop.events(ROUND)), await newDatabase('plain'))
    return { ...sides, close: () => sides.close().finally(stop) }
  },
}

async function enrolDevice(shop: Shop, identity: string) {
  const [key, { network }] = [signingKey(newSeed()), shop.federation]
  const pairing_token = makePairingToken(
    shop.key,
    { network, identity, device_key: key.publicKey },
    Date.now(),
  )
  const call = makeCall(key, { network, operation: 'enrol', params: { pairing_token } }, Date.now())
  const headers = { 'content-type': 'application/json', 'pulse-signature': toBase64url(call.sign(true)) }
  const response = await fetch(shop.url + call.path, {
    method: 'POST',
    headers,
    body: Buffer.from(call.body),
  })
  const reply = await response.json()
  assert.equal(reply.status, 'ok', reply.message)
  const { subject_id, generation } = reply.result.state
  return { key, claim: { subject_id, generation, purpose: 'analytics.usage', granted_at: null } }
}

export const ingestSmall: Row = {
  name: 'ingest-small',
  rounds: 5,
  ...INGEST,
  atLeast: 0.6,
  aim: 0.75,
  async setup() {
    const shop = await Shop.open({ people: DEVICES })
    const devices = new Map<string, Awaited<ReturnType<typeof enrolDevice>>>()
    const senders = dealt(times(DEVICES, (index) => identityOf(index, DEVICES)))
    await Promise.all(
      senders.map(async (own) => {
        for (const identity of own) devices.set(identity, await enrolDevice(shop, identity))
      }),
    )
    const fromEachDevice = (): Unsigned[][] =>
      dealt(
        shop.events(DEVICES).map(({ identity, ...event }) => {
          const { key, claim } = devices.get(identity) ?? assert.fail()
          return shop.batch([event], undefined, key, {
            consent_tokens: [currentConsentToken(key, claim, Date.now())],
          })
        }),
      )
    return sidesOver(shop, () => {
      const [first, second] = [fromEachDevice(), fromEachDevice()]
      return first.map((own, sender) => own.concat(second[sender] ?? []))
    })
  },
}
