import assert from 'node:assert/strict'
import { once } from 'node:events'
import { Agent, type IncomingMessage, request } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { untilNodesSynced } from '../cli/dev/nodes.ts'
import { NodeSupervisor } from '../cli/dev/supervisor.ts'
import { adminClient } from '../cli/network/admin-client.ts'
import { LIST_REJECTIONS } from '../protocols/admin/events.ts'
import { GET_STATUS } from '../protocols/admin/node.ts'
import { CREATE_WRITE_KEY } from '../protocols/admin/write-keys.ts'
import { instant, pause, SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { BATCH, dealt, PEOPLE, Shop } from './shop.ts'
import { timed, times } from './timing.ts'

const ROUND = 32_000
const agent = new Agent({ keepAlive: true })

/** An event as Segment's Node client writes it. */
function asMessage(event: ReturnType<Shop['events']>[number], context: object): object {
  return {
    timestamp: event.emitted_at,
    integrations: {},
    event: event.event_type,
    type: 'track',
    properties: event.fields,
    userId: event.identity,
    context: { ...context, library: { name: '@segment/analytics-node', version: '3.1.0' } },
    messageId: event.event_id,
    _metadata: { nodeVersion: process.version, jsRuntime: 'node' },
  }
}

async function post(url: string, auth: string, body: Buffer): Promise<string> {
  const headers = { 'content-type': 'application/json' }
  const sent = request(`${url}/v1/batch`, { method: 'POST', agent, auth, headers }).end(body)
  const [response] = (await once(sent, 'response')) as [IncomingMessage]
  return text(response)
}

/** The gateway runs on an edge. A round ends when it holds central's receipt for every message. */
function gatewayRow(name: string, context: object): Row {
  return {
    name,
    unit: 'events/s',
    rounds: 3,
    baseline: 'signed ingest of the same events, straight to central',
    async setup() {
      const shop = await Shop.open({ people: 2 * PEOPLE })
      const { network, keys } = shop.federation
      const supervisor = new NodeSupervisor((dir) => console.error(`the node in ${dir} has stopped`))
      const flags = ['--network', network, '--peer', shop.central.multiaddr, '--gateway-key', keys.service]
      const edge = await supervisor.start(join(shop.dir, 'gateway'), flags)
      await untilNodesSynced([shop.central, edge], 1)
      const admin = adminClient({ dir: edge.dir })
      const { write_key: writeKey } = await admin.call(CREATE_WRITE_KEY, { name: 'bench' })

      async function pulse(): Promise<number> {
        const [messages, sentAt] = [
          shop.events(ROUND).map((each) => asMessage(each, context)),
          instant(Date.now()),
        ]
        const bodies = times(ROUND / BATCH, (at) =>
          Buffer.from(
            JSON.stringify({ batch: messages.slice(at * BATCH, (at + 1) * BATCH), writeKey, sentAt }),
          ),
        )
        const answers: string[] = []
        const send = async (own: Buffer[]): Promise<void> => {
          for (const body of own) answers.push(await post(edge.gateway_url as string, `${writeKey}:`, body))
        }
        const ms = await timed(async () => {
          await Promise.all(dealt(bodies).map(send))
          while ((await admin.call(GET_STATUS)).queue_depth > 0) await pause(20)
        })
        for (const answer of answers) assert.equal(JSON.parse(answer).accepted, BATCH, answer)
        assert.deepEqual((await shop.admin.call(LIST_REJECTIONS, {})).rejections, [])
        return (SECOND * ROUND) / ms
      }
      return {
        pulse,
        baseline: () => shop.send(shop.events(ROUND)),
        close: () => supervisor.stop().then(() => shop.checkAndStop()),
      }
    },
  }
}

export const gateway: Row = { ...gatewayRow('gateway', {}), atLeast: 0.6 }

/** Every message repeats its person's consent, which central compares with the sender's last answer. */
export const gatewayConsent = gatewayRow('gateway-consent', {
  consent: { categoryPreferences: { 'analytics.usage': true, personalization: true } },
})
