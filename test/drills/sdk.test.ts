import { execFile } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { chromium } from 'playwright-core'
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import { callAdmin } from '../support/admin.ts'
import { afterThisFile } from '../support/cleanup.ts'
import { startDev } from '../support/processes.ts'
import { key } from '../support/records.ts'
import { scratch } from '../support/scratch.ts'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
const executablePath = process.env.PATH.split(delimiter)
  .map((dir) => join(dir, 'chromium'))
  .find(existsSync)

let dev
beforeAll(async () => {
  dev = await startDev('--edges', 1)
})

it("the guide's first program gets its action, and ends", async () => {
  const [, program] = /```js\n(.*?)```/s.exec(
    readFileSync(join(ROOT, 'docs/guides/developers/sdk.md'), 'utf8'),
  )
  const cwd = scratch({ 'first.mjs': program })
  mkdirSync(join(cwd, 'node_modules'))
  symlinkSync(ROOT, join(cwd, 'node_modules', 'kontinuum-pulse'))
  symlinkSync(dev.dir, join(cwd, '.pulse-dev'))
  const env = { ...process.env, PULSE_NETWORK: dev.network, PULSE_PEER: dev.edges[0].multiaddr }
  const output = await promisify(execFile)(process.execPath, ['first.mjs'], { cwd, env, timeout: 200_000 })
  // On a busy machine the client may say that it had to try again.
  const stderr = output.stderr.replace(/^Pulse: no answer in .*\n/gm, '')
  expect([output.stdout, stderr]).toEqual(['Show the banner welcome_back\n', ''])
})

describe.skipIf(!executablePath)('the example shop in Chromium', () => {
  let browser
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath, args: ['--disable-background-networking'] })
    afterThisFile(() => browser.close())
  })

  async function newBrowser() {
    const context = await browser.newContext()
    const errors = []
    context.on('weberror', (error) => errors.push(error.error().message))
    onTestFinished(() => context.close())
    const open = async (query) => {
      const page = await context.newPage()
      await page.goto(dev.shop.url + query)
      const press = (name) => page.getByRole('button', { name }).click()
      const shows = (selector, text) =>
        expect.poll(() => page.locator(selector).allInnerTexts()).toEqual([text])
      return Object.assign(page, { press, shows })
    }
    return { context, errors, open }
  }

  /** The types of the events that central holds of a page's customer. */
  async function eventsOf(page) {
    const { customer } = await page.evaluate(async () => (await fetch('/api/session')).json())
    const held = await callAdmin({ dir: dev.central.dir }, '/api/subjects/export', { identity: customer })
    return held.events.flatMap(({ event_type }) => event_type ?? []).sort()
  }

  it.each([
    ['over WebSockets', '/'],
    ['in light mode', '/?light'],
  ])('takes consent, shows the banner, says why and forgets, %s', async (_, query) => {
    const { errors, open } = await newBrowser()
    const page = await open(query)
    await page.press('Allow')
    await page.press('Buy Sencha')
    await page.press('Buy Oolong')
    await page.shows('.banner h2', 'Good to see you again')
    await page.press('Buy Assam')
    await page.shows('.banner h2', 'Your next delivery is on us')
    await page.press('Why am I seeing this?')
    await expect.poll(() => page.locator('.banner ul').innerText()).toMatch(/third order/i)
    await expect.poll(() => eventsOf(page)).toContain('app.action_shown')

    await page.press('Withdraw consent')
    await page.locator('.banner').waitFor({ state: 'detached' })
    await expect.poll(() => eventsOf(page)).toEqual([])
    await page.press('Buy Assam')
    await expect.poll(() => page.locator('#dropped').innerText()).toContain('1 consent_missing')
    expect(errors).toEqual([])
  })

  it("gives a page no token for anyone but the session's customer", async () => {
    const query = new URLSearchParams({ device_key: key('device').publicKey, customer: 'the-one-before' })
    expect((await fetch(`${dev.shop.url}/api/pair?${query}`, { method: 'POST' })).status).toBe(409)
  })

  it('counts what a tab with no terms loses before Pulse was ever reached, and not what another still holds', async () => {
    const { context, open } = await newBrowser()
    await context.route(`${dev.central.public_url}/**`, (route) => route.abort())
    await context.route('**/api/session', async (route) =>
      route.fulfill({ json: { ...(await (await route.fetch()).json()), terms: undefined } }),
    )
    const [one, two] = [await open('/?light'), await open('/?light')]
    await one.press('Allow')
    for (const page of [one, two, two]) await page.press('Buy Sencha')
    // A page shows an event as waiting even before its number is on the disk.
    const saved = async (name) => {
      const resultOf = (request) =>
        new Promise((done) => request.addEventListener('success', () => done(request.result)))
      const database = await resultOf(indexedDB.open(name))
      return JSON.parse(await resultOf(database.transaction('entries').objectStore('entries').get('saved')))
    }
    const noted = async () => (await one.evaluate(saved, `pulse ${dev.network} pulse/main`)).unstored ?? {}
    await expect.poll(async () => Object.values(await noted()).sort()).toEqual([1, 2])
    await one.reload()
    await one.shows('#dropped', '1 not_stored')
    await two.close()
    await one.shows('#dropped', '3 not_stored')
  })

  it('keeps what two tabs emit offline through a reload, delivers it once, and shows one banner', async () => {
    const { context, errors, open } = await newBrowser()
    // The route below does not see what a page sends as it unloads.
    await context.addInitScript(() => {
      const real = fetch
      globalThis.fetch = (url, init) =>
        init?.keepalive ? Promise.reject(new TypeError('offline')) : real(url, init)
    })
    const [one, two] = [await open('/?light'), await open('/?light')]
    await one.press('Allow')
    await two.shows('#device', 'enrolled')
    await two.locator('#granted').waitFor()
    await two.shows('#waiting', '0')

    const central = `${dev.central.public_url}/**`
    await context.route(central, (route) => route.abort())
    await one.press('Buy Sencha')
    await two.press('Buy Oolong')
    for (const page of [one, two]) await page.shows('#waiting', '2')
    await Promise.all([one.reload(), two.reload()])
    for (const page of [one, two]) await page.shows('#waiting', '2')
    expect(await eventsOf(one)).toEqual([])

    await context.unroute(central)
    await Promise.all([one, two].map((page) => page.evaluate(() => dispatchEvent(new Event('online')))))
    const banners = async () =>
      (await one.locator('.banner').count()) + (await two.locator('.banner').count())
    await expect.poll(banners).toBe(1)
    await expect
      .poll(() => eventsOf(one))
      .toEqual(['app.action_shown', 'shop.order_placed', 'shop.order_placed'])
    expect([await banners(), errors]).toEqual([1, []])
  })
})
