import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFile, writeFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { Webhook } from 'standardwebhooks'
import { unlockKey } from '../cli/files/key-file.ts'
import { adminClient } from '../cli/network/admin-client.ts'
import { withSettings } from '../cli/node/config.ts'
import { NodeFolder } from '../cli/node/folder.ts'
import { compileBundle } from '../contracts/compile.ts'
import { LIST_ACTIONS } from '../protocols/admin/actions.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { instant, pause, SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { startNetwork } from './network.ts'
import { drive, forCentral } from './posting.ts'
import { benchBundleFiles, benchEvents } from './rule-set.ts'
import { timed, times } from './timing.ts'

const ROUND = 10_000
const BATCH = 500
const SECRET = `whsec_${randomBytes(32).toString('base64')}`

interface Delivery {
  headers: Record<string, string>
  body: string
}

/** A webhook that holds back its answers while a side fills its outbox. */
async function startReceiver() {
  let deliveries: Delivery[] = []
  let held: (() => void)[] | undefined = []
  let all = Promise.withResolvers<void>()
  const server = createServer((request, response) => {
    let body = ''
    const answer = (): void => void response.writeHead(204).end()
    request.setEncoding('utf8').on('data', (chunk) => {
      body += chunk
    })
    request.on('end', () => {
      if (deliveries.push({ headers: request.headers as Delivery['headers'], body }) === ROUND) all.resolve()
      if (held) held.push(answer)
      else answer()
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')

  /** Times the rest of a round. Each action must come once, and its signature is checked afterwards. */
  async function drain(untilEmpty: () => Promise<unknown>) {
    while (deliveries.length === 0) await pause(5)
    const ms = await timed(() => {
      for (const answer of held ?? []) answer()
      held = undefined
      return all.promise
    })
    await untilEmpty()
    const actions = deliveries.map(({ headers, body }) => {
      new Webhook(SECRET).verify(body, headers)
      return { id: headers['webhook-id'], body }
    })
    assert.deepEqual([actions.length, new Set(actions.map(({ id }) => id)).size], [ROUND, ROUND])
    ;[deliveries, held, all] = [[], [], Promise.withResolvers()]
    return { actions, rate: (SECOND * ROUND) / ms }
  }
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`, drain, server }
}

/** The usual contracts, with one rule that gives everyone who orders a banner. */
function bundleFiles(): Map<string, string> {
  const rule = {
    id: 'thanks',
    on_event: { type: 'shop.ordered' },
    applies_when: 'true',
    // biome-ignore lint/suspicious/noThenProperty: the format's own key; its value is no function
    then: { propose_action: 'show_ui_banner', params: { banner_id: 'thanks' } },
  }
  const contracts = [...benchBundleFiles()].filter(([name]) => !name.startsWith('rules/'))
  return new Map([...contracts, ['rules/thanks.json', JSON.stringify({ rule })]])
}

async function pointAt(url: string, dir: string): Promise<void> {
  const { config } = new NodeFolder(dir)
  const target = { type: 'webhook', url, 'secret.file': 'webhook.secret', timeout_seconds: 60 }
  const settings = Object.entries(target).map(([key, value]) => [`central.targets.app.${key}`, value])
  await writeFile(join(dir, 'webhook.secret'), SECRET, { mode: 0o600 })
  await writeFile(config, withSettings(await readFile(config, 'utf8'), Object.fromEntries(settings)))
}

export const dispatch: Row = {
  name: 'dispatch',
  unit: 'actions/s',
  baseline: 'a loop that signs, posts and marks rows, with one durable commit for each 128',
  atLeast: 0.5,
  aim: 0.8,
  rounds: 5,
  async setup() {
    const receiver = await startReceiver()
    const bundle = compileBundle(bundleFiles())
    const { network, nodes, keys, dir, stop } = await startNetwork(bundle, 0, undefined, (central) =>
      pointAt(receiver.url, central),
    )
    const [key, admin] = [await unlockKey({ key: keys.service }), adminClient({ dir: nodes[0].dir })]
    const args = [join(dir, 'plain.sqlite'), receiver.url, SECRET]
    const plain = fork(new URL('dispatch-baseline.ts', import.meta.url), args)
    await once(plain, 'message')

    function send(items: object[], status: string): Promise<number> {
      const head = { version: 1, network, channel: MAIN_CHANNEL, contract_id: bundle.id }
      const batches = times(items.length / BATCH, (at) => {
        const own = items.slice(at * BATCH, (at + 1) * BATCH)
        const body = Buffer.from(JSON.stringify({ ...head, signed_at: instant(Date.now()), items: own }))
        return [forCentral({ key, body, items: BATCH })]
      })
      return drive(nodes[0].public_url as string, batches, status)
    }

    let [people, sent]: [number, object[]] = [0, []]
    return {
      async pulse() {
        const orders = benchEvents(ROUND, 1).map(({ fields }) => {
          const identity = `customer-${people++}`
          return { identity, event_id: 'first', event_type: 'shop.ordered', fields }
        })
        const consent = { 'analytics.usage': true, personalization: true }
        await send(
          orders.map(({ identity }) => ({ identity, consent })),
          'applied',
        )
        await send(orders, 'accepted')
        const { actions, rate } = await receiver.drain(async () => {
          while ((await admin.call(LIST_ACTIONS)).actions.length > 0) await pause(5)
        })
        sent = actions
        return rate
      },
      async baseline() {
        const done = once(plain, 'message')
        plain.send(sent)
        return (await receiver.drain(() => done)).rate
      },
      async close() {
        if (plain.kill()) await once(plain, 'exit')
        await stop()
        receiver.server.close()
      },
    }
  },
}
