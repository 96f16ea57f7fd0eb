import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Agent, type IncomingMessage, request } from 'node:http'
import { text } from 'node:stream/consumers'
import type { SigningKey } from '../protocols/crypto/keys.ts'
import { toBase64url } from '../protocols/devices/base64url.ts'
import { signMessage } from '../protocols/telemetry/message.ts'
import { SECOND } from '../protocols/time.ts'
import { timed } from './timing.ts'

export interface Unsigned {
  key: SigningKey
  body: Buffer
  items: number
}

export interface Signed extends Unsigned {
  headers: Record<string, string>
}

export const forCentral = (batch: Unsigned): Signed => ({
  ...batch,
  headers: { 'pulse-signature': toBase64url(signMessage('batch', batch.key, batch.body, true)) },
})

export const forBaseline = (batch: Unsigned): Signed => ({
  ...batch,
  headers: { signer: batch.key.publicKey, signature: toBase64url(batch.key.sign(batch.body)) },
})

const agent = new Agent({ keepAlive: true })

/** Plain `node:http`, since the load shares its cores with the server and `fetch` costs several times more. */
export async function post(url: string, { body, headers: own }: Signed): Promise<string> {
  const headers = { 'content-type': 'application/json', ...own }
  const sent = request(`${url}/api/events/ingest`, { method: 'POST', agent, headers }).end(body)
  const [response] = (await once(sent, 'response')) as [IncomingMessage]
  const reply = await text(response)
  assert.equal(response.statusCode, 207, reply)
  return reply
}

export function checkReceipts(receipts: string[], count: number, status = 'accepted'): void {
  const results: object[] = receipts.flatMap((receipt) => JSON.parse(receipt).results)
  assert.deepEqual(
    new Set(results.map((result) => JSON.stringify(result))),
    new Set([JSON.stringify({ status })]),
  )
  assert.equal(results.length, count)
}

/** Items a second, with each sender posting its batches in turn. The receipts are checked after the timing. */
export async function drive(url: string, senders: Signed[][], status?: string): Promise<number> {
  const receipts: string[] = []
  const send = async (batches: Signed[]): Promise<void> => {
    for (const batch of batches) receipts.push(await post(url, batch))
  }
  const ms = await timed(() => Promise.all(senders.map(send)))
  const count = senders.flat().reduce((sum, { items }) => sum + items, 0)
  checkReceipts(receipts, count, status)
  return (SECOND * count) / ms
}
