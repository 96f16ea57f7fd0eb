import { execFile, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { delimiter, join } from 'node:path'
import { promisify } from 'node:util'
import { Analytics } from '@segment/analytics-node'
import { build } from 'esbuild'
import { chromium } from 'playwright-core'
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import { packageFile } from '../../daemon/package.ts'
import { callAdmin } from '../support/admin.ts'
import { filesHolding, kill, startDev, startNodeProcess, statusOf } from '../support/processes.ts'
import { pulse } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

// Other people's clients, and the code in the manual, against real processes.

const has = (program) => !spawnSync(program, ['version']).error
const executablePath = process.env.PATH.split(delimiter)
  .map((dir) => join(dir, 'chromium'))
  .find(existsSync)

const blocksOf = (page, language) =>
  [...readFileSync(packageFile(page), 'utf8').matchAll(/^```(\w*)\n(.*?)^```$/gms)]
    .filter(([, written]) => written === language)
    .map(([, , code]) => code)

const drained = ({ gateway }) => expect.poll(async () => (await statusOf(gateway)).queue_depth).toBe(0)
const atCentral = async ({ central }, ...args) =>
  (await pulse([...args, '--dir', central.dir, '--json'])).lines
const held = ({ central }, identity) => callAdmin({ dir: central.dir }, '/api/subjects/export', { identity })

/** Runs a program with the variables that `pulse dev` tells its user to set, and with no way to a proxy. */
async function run({ gateway, central }, program, args, cwd = packageFile('.')) {
  const variables = { GATEWAY: gateway.url, WRITE_KEY: gateway.write_key, CENTRAL: central.dir }
  const go = { GOCACHE: scratch(), GOPROXY: 'off', GOTOOLCHAIN: 'local', CGO_ENABLED: '0' }
  const env = { PATH: process.env.PATH, HOME: scratch(), npm_config_offline: 'true', ...go, ...variables }
  return (await promisify(execFile)(program, args, { env, cwd })).stdout
}

describe.skipIf(!hasShared)("the purchases, from Segment's Node client", () => {
  /** Sends every purchase with its customer's consent, all at once, in the client's own batches. */
  async function sendPurchases({ url, write_key }, part = (all) => all) {
    const analytics = new Analytics({ writeKey: write_key, host: url })
    const failures = []
    analytics.on('error', (error) => failures.push(error))
    const lines = readFileSync(sharedPath('examples/purchases/events.ndjson'), 'utf8')
      .trim()
      .split('\n')
      .map(JSON.parse)
    const answers = new Map(lines.map(({ identity, consent }) => [consent && identity, consent]))
    for (const { identity, event_type, event_id, fields } of part(lines.filter((line) => line.event_type))) {
      const context = { consent: { categoryPreferences: answers.get(identity) } }
      analytics.track({
        userId: identity,
        event: event_type,
        messageId: event_id,
        properties: fields,
        context,
      })
    }
    await analytics.closeAndFlush({ timeout: 200_000 })
    expect(failures).toEqual([])
  }

  async function figuresOf(dev) {
    await drained(dev)
    const decisions = await atCentral(dev, 'decision', 'list')
    const count = (rule) => decisions.filter(({ rule_id }) => rule_id === rule).length
    const rejections = (await atCentral(dev, 'rejections')).map(({ reason, count }) => `${count} ${reason}`)
    return { R0001: count('R0001'), R0002: count('R0002'), rejections, decisions }
  }

  const start = () => startDev('--bundle', sharedPath('examples/purchases/bundle'), '--edges', 1)
  const EXACT = { R0001: 593, R0002: 235, rejections: ['698 consent_missing'] }

  it('give the exact figures, and change nothing when they are sent again', async () => {
    const dev = await start()
    await sendPurchases(dev.gateway)
    const first = await figuresOf(dev)
    expect(first).toMatchObject(EXACT)
    const { counts } = await callAdmin({ dir: dev.central.dir }, '/api/events/counts')
    expect(counts.reduce((sum, { accepted }) => sum + accepted, 0)).toBe(6221)

    await sendPurchases(dev.gateway)
    expect(await figuresOf(dev)).toEqual({ ...first, rejections: ['1396 consent_missing'] })
    expect(filesHolding(dev.dir, 'cdnow-customer')).toEqual([])
    await dev.stop()
  })

  it('give them too if central is killed midway, and then the gateway', async () => {
    const dev = await start()
    const sending = sendPurchases(dev.gateway, (all) => all.slice(0, 4000))
    await expect.poll(() => existsSync(dev.webhook.file), { interval: 5 }).toBe(true)
    await kill(dev.central)
    await sending
    await sendPurchases(dev.gateway, (all) => all.slice(4000))
    await kill(dev.edges[0])
    expect(filesHolding(dev.gateway.dir, 'cdnow-customer')).toEqual([])

    const restarted = [await startNodeProcess(dev.gateway.dir), await startNodeProcess(dev.central.dir)]
    expect(await figuresOf(dev)).toMatchObject(EXACT)
    await Promise.all([dev, ...restarted].map((each) => each.stop()))
  })
})

describe('with the starter bundle', () => {
  let dev
  beforeAll(async () => {
    dev = await startDev('--edges', 1)
  })
  const decisionsOf = async (identity) => {
    await drained(dev)
    return (await held(dev, identity)).decisions.map(({ rule_id }) => rule_id)
  }
  const GUIDE = 'docs/guides/developers/backends.md'

  it.skipIf(!has('curl'))("the README's curl leads to a decision", async () => {
    const [curl, list] = blocksOf('README.md', 'sh')[1].split(/\n(?=npx )/)
    expect(JSON.parse(await run(dev, 'bash', ['-c', curl]))).toMatchObject({ accepted: 1, dropped: [] })
    await drained(dev)
    const command = list.replace('npx pulse', `${process.execPath} dist/cli/pulse.js`)
    expect(await run(dev, 'bash', ['-c', command])).toContain('R0002')
  })

  it.skipIf(!has('curl'))("so does the backend guide's curl", async () => {
    expect(`${await run(dev, 'bash', ['-c', blocksOf(GUIDE, 'sh')[0]])}\n`).toBe(blocksOf(GUIDE, 'json')[0])
    expect(await decisionsOf('customer-1')).toContain('R0002')
  })

  it.skipIf(!has('python3'))('and its Python', async () => {
    expect(await run(dev, 'python3', ['-c', blocksOf(GUIDE, 'python')[0]])).toBe('2 []\n')
    expect(await decisionsOf('customer-2')).toContain('R0002')
  })

  it.skipIf(!has('go'))('and its Go', async () => {
    const cwd = scratch({ 'main.go': blocksOf(GUIDE, 'go')[0] })
    expect(JSON.parse(await run(dev, 'go', ['run', 'main.go'], cwd))).toMatchObject({ accepted: 2 })
    expect(await decisionsOf('customer-3')).toContain('R0002')
  })

  it('a planted name and address reach the mail, and no file or log of any node', async () => {
    const analytics = new Analytics({ writeKey: dev.gateway.write_key, host: dev.gateway.url })
    const traits = {
      email: 'zebulon@planted.example',
      firstName: 'Zebulon',
      address: { street: '9 Quux Lane' },
    }
    const context = { consent: { categoryPreferences: { 'analytics.usage': true, 'marketing.email': true } } }
    const properties = { total_cents: 100, item_count: 1, delivery_note: 'Zebulon', to: '9 Quux Lane' }
    analytics.identify({ userId: 'planted', traits, context })
    analytics.track({ userId: 'planted', event: 'Order Completed', properties, context })
    analytics.track({ userId: 'planted', event: 'Order Completed', properties: { total_cents: 'Zebulon' } })
    analytics.track({ userId: 'planted', event: 'Mail to zebulon@planted.example' })
    analytics.page({ userId: 'planted', name: 'Profile of Zebulon' })
    await analytics.closeAndFlush()
    await expect.poll(() => filesHolding(dev.mailbox.dir, traits.email)).toHaveLength(1)
    for (const text of ['ebulon', 'planted.example', 'Quux'])
      expect(dev.nodes.flatMap(({ dir }) => filesHolding(dir, text))).toEqual([])
  })

  it('write keys are made, added, listed and revoked by command', async () => {
    const writeKey = (args, options) =>
      pulse(['write-key', ...args, '--dir', dev.gateway.dir, '--json'], options)
    const statusUnder = async (key) => {
      const headers = { authorization: `Bearer ${key}` }
      return (await fetch(`${dev.gateway.url}/v1/events`, { method: 'POST', headers, body: '[]' })).status
    }
    const fromSegment = 'AbCdEfGhIjKlMnOpQrStUvWxYz012345'
    const added = (await writeKey(['create', 'orders', '--from', '-'], { input: `${fromSegment}\r\n` })).json
    const made = (await writeKey(['create', 'orders'])).json
    expect((await writeKey(['create', 'orders', '--public'])).stderr).toContain('names a secret key')
    await writeKey(['revoke', added.id])
    expect([await statusUnder(fromSegment), await statusUnder(made.write_key)]).toEqual([401, 200])

    const listed = await writeKey(['list'])
    expect(listed.lines.map(({ name, revoked_at }) => `${name} ${!revoked_at}`)).toEqual([
      'dev true',
      'orders false',
      'orders true',
    ])
    expect([listed.stdout.includes(made.write_key), filesHolding(dev.dir, made.write_key)]).toEqual([
      false,
      [],
    ])
    expect((await pulse(['write-key', 'list', '--dir', dev.central.dir])).stderr).toContain('runs no gateway')
  })
})

describe('the guide to moving from Segment, with the gateway on central', () => {
  const GUIDE = 'docs/guides/developers/segment.md'
  const [backend, browser] = blocksOf(GUIDE, 'js')
  let dev
  beforeAll(async () => {
    const cwd = scratch()
    const program = `${process.execPath} ${packageFile('dist/cli/pulse.js')}`
    await promisify(execFile)('bash', ['-c', blocksOf(GUIDE, 'sh')[0].replace('pulse', program)], { cwd })
    const bundle = join(cwd, 'my-bundle')
    writeFileSync(join(bundle, 'telemetry.yaml'), blocksOf(GUIDE, 'yaml')[0])
    dev = await startDev('--bundle', bundle, '--edges', 0)
  })

  it('has a backend that sends an order and traits, and shows what was left out', async () => {
    const cwd = scratch()
    writeFileSync(join(cwd, 'backend.mjs'), backend)
    symlinkSync(packageFile('node_modules'), join(cwd, 'node_modules'))
    await run(dev, process.execPath, ['backend.mjs'], cwd)
    await drained(dev)
    const { events, profile } = await held(dev, 'customer-17')
    expect(events.map(({ fields }) => fields)).toEqual([
      { plan: 'pro' },
      { shop: 'North', skus: ['A-1', 'B-2'], total: 24.5 },
    ])
    expect(JSON.stringify(profile)).toContain('Ann')
    const { stdout } = await pulse(['rejections', '--dir', dev.central.dir])
    expect(stdout.slice(10)).toBe(blocksOf(GUIDE, '')[0].slice(10))
  })

  it.skipIf(!executablePath)(
    "has a page that delivers from Chromium with Segment's browser library",
    async () => {
      const { write_key } = (
        await pulse(['write-key', 'create', 'website', '--public', '--dir', dev.gateway.dir, '--json'])
      ).json
      const { outputFiles } = await build({
        stdin: {
          contents: `${browser}\nglobalThis.guest = (await analytics.user()).anonymousId()`,
          resolveDir: packageFile('.'),
        },
        define: { PUBLIC_KEY: JSON.stringify(write_key), GATEWAY: JSON.stringify(dev.gateway.url) },
        bundle: true,
        format: 'esm',
        write: false,
      })
      const server = createServer((_, response) => response.end()).listen(0, '127.0.0.1')
      await once(server, 'listening')
      // No name resolves, so that nothing could reach Segment even if the library tried.
      const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']
      const chrome = await chromium.launch({ executablePath, args })
      onTestFinished(() => chrome.close().then(() => server.close()))
      const page = await chrome.newPage()
      await page.goto(`http://127.0.0.1:${server.address().port}/pricing`)
      const asked = []
      page.on('request', (request) => asked.push(request.url().replace(dev.gateway.url, '')))
      await page.addScriptTag({ content: outputFiles[0].text, type: 'module' })
      const anonymous_id = await (await page.waitForFunction('globalThis.guest')).jsonValue()

      await drained(dev)
      expect((await held(dev, { anonymous_id })).events).toMatchObject([
        { source: 'public', fields: { path: '/pricing' } },
      ])
      expect(asked).toEqual([`/v1/projects/${write_key}/settings`, '/v1/p'])
    },
  )
})
