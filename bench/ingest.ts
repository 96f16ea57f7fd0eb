import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { Agent, type IncomingMessage, request } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { callAdmin } from '../cli/admin-client.ts'
import { unlockKey } from '../cli/key-file.ts'
import { compileBundle } from '../contracts/compile.ts'
import { signMessage } from '../protocols/telemetry/message.ts'
import { instant } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { startNetwork } from './network.ts'
import { benchBundleFiles, benchEvents } from './rule-set.ts'

const SUBJECTS = 10_000
const BATCH = 100
const SENDERS = 32
const BATCHES_PER_SENDER = 5
const ROUND = BATCH * SENDERS * BATCHES_PER_SENDER

type Signer = (body: Buffer) => Uint8Array

const agent = new Agent({ keepAlive: true })

async function post(url: string, body: Buffer, signature: string): Promise<string> {
  const headers = { 'content-type': 'application/json', 'pulse-signature': signature }
  const sent = request(`${url}/api/events/ingest`, { method: 'POST', agent, headers }).end(body)
  const [response] = (await once(sent, 'response')) as [IncomingMessage]
  const reply = await text(response)
  assert.equal(response.statusCode, 207, reply)
  return reply
}

/** Each sender posts its batches in turn. Signing before and checking after are outside the timing. */
async function drive(url: string, senders: Buffer[][], sign: Signer, expected: string): Promise<number> {
  const signed = senders.map((bodies) =>
    bodies.map((body) => ({ body, signature: Buffer.from(sign(body)).toString('base64url') })),
  )
  const replies: string[] = []
  const start = performance.now()
  await Promise.all(
    signed.map(async (batches) => {
      for (const { body, signature } of batches) replies.push(await post(url, body, signature))
    }),
  )
  const seconds = (performance.now() - start) / 1000
  const statuses = replies.flatMap((reply) =>
    JSON.parse(reply).results.map(({ status }: { status: string }) => status),
  )
  assert.deepEqual(new Set(statuses), new Set([expected]))
  assert.equal(statuses.length, BATCH * senders.flat().length)
  return statuses.length / seconds
}

async function countDecisions(dir: string): Promise<number> {
  let count = 0
  for (let after: string | null = ''; after !== null; ) {
    const page: { decisions: unknown[]; next: string | null } = await callAdmin(
      { dir },
      `/api/decisions?after=${after}`,
    )
    count += page.decisions.length
    after = page.next
  }
  return count
}

export const ingest: Row = {
  name: 'ingest',
  unit: 'events/s',
  baseline: 'fastify checking one signature a batch and inserting into one table, with group commit',
  async setup() {
    const files = benchBundleFiles()
    const { network, keys, nodes, dir, stop } = await startNetwork(files, 0)
    const [central] = nodes
    const key = await unlockKey({ key: keys.service })
    const plain = fork(new URL('ingest-baseline.ts', import.meta.url), [
      join(dir, 'baseline.sqlite'),
      key.publicKey.slice('ed25519:'.length),
    ])
    const [plainUrl] = (await once(plain, 'message')) as [string]

    const head = { version: 1, network, channel: 'pulse/main', contract_id: compileBundle(files).id }
    const bodyOf = (items: object[], id: string, sequence: number): Buffer => {
      const stream = { id, sequence, lowest: sequence }
      return Buffer.from(JSON.stringify({ ...head, signed_at: instant(Date.now()), stream, items }))
    }
    const times = <T>(length: number, make: (index: number) => T): T[] =>
      Array.from({ length }, (_, index) => make(index))
    const toCentral = (senders: Buffer[][], expected: string): Promise<number> =>
      drive(central.public_url as string, senders, (body) => signMessage('batch', key, body, true), expected)

    const consent = { 'analytics.usage': true, personalization: true }
    const grants = times(SUBJECTS, (index) => ({ identity: `customer-${index}`, consent }))
    const slice = <T>(items: T[], batch: number): T[] => items.slice(batch * BATCH, (batch + 1) * BATCH)
    await toCentral(
      [times(SUBJECTS / BATCH, (batch) => bodyOf(slice(grants, batch), 'consent', batch + 1))],
      'applied',
    )

    let round = 0
    let senders: Buffer[][] = []
    return {
      pulse() {
        const events = benchEvents(ROUND, round + 1).map((event, index) => {
          const number = round * ROUND + index
          // A stride coprime to the number of subjects visits them all, in no order that a cache could use.
          const identity = `customer-${(number * 7919) % SUBJECTS}`
          return {
            identity,
            event_id: `event-${String(number).padStart(9, '0')}`,
            emitted_at: instant(Date.now()),
            ...event,
          }
        })
        senders = times(SENDERS, (sender) =>
          times(BATCHES_PER_SENDER, (turn) =>
            bodyOf(
              slice(events, turn * SENDERS + sender),
              `sender-${sender}`,
              round * BATCHES_PER_SENDER + turn + 1,
            ),
          ),
        )
        round++
        return toCentral(senders, 'accepted')
      },
      baseline: () => drive(plainUrl, senders, key.sign, 'accepted'),
      async close() {
        const share = await countDecisions(central.dir)
          .then((count) => count / (round * ROUND))
          .finally(async () => {
            plain.kill()
            agent.destroy()
            await stop()
          })
        assert(share > 0.07 && share < 0.13, `${share} of the events led to a decision, not about one in ten`)
      },
    }
  },
}
