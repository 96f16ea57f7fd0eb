import { once } from 'node:events'
import { createServer } from 'node:http'
import { chromium } from 'playwright-core'
import { expect, it, onTestFinished } from 'vitest'
import { stringify } from 'yaml'
import { compileBundle } from '../../contracts/compile.ts'
import { grant, order, rule, shopFiles } from '../support/bundles.ts'
import { command, desk } from '../support/commands.ts'
import { executablePath, visitor } from '../support/console.ts'
import { Federation, TOKEN } from '../support/federation.ts'
import { mockProvider } from '../support/llm-provider.ts'
import { SIGNERS } from '../support/records.ts'

const MARKUP = '<img src=x onerror=alert(1)>'
const PEOPLE = Array.from({ length: 12 }, (_, number) => `shopper-${number}`)

function shop() {
  const files = shopFiles(({ events, actions, rules }) => {
    events.order.fields.coupon = { type: 'string', pii: false }
    actions.gift = { ...actions.banner, requires_human_approval: true }
    actions.letter = { ...actions.banner, parameters: { template_id: { type: 'string', required: true } } }
    rules[0].name = MARKUP
    rules.push(rule('R2', 'event.cents > 9000'))
    rules[1].then.propose_action = 'gift'
  })
  const template = {
    id: 'hello',
    action: 'letter',
    medium: 'in_app',
    default_locale: 'en',
    subject: 'Hello again',
    text: 'Welcome back',
  }
  return compileBundle(new Map(Object.entries({ ...files, 'hello.yaml': stringify({ template }) })))
}

async function signsInByALinkThatLeavesNothing({ owner, central, pulse }) {
  const { url } = (await pulse('console')).json
  await owner.page.goto(url)
  await owner.sees('This browser has checked every signature')
  const code = new URL(url).hash.slice('#code='.length)
  const kept = await owner.page.evaluate(() =>
    JSON.stringify([location.href, document.cookie, { ...sessionStorage }, { ...localStorage }]),
  )
  const sent = JSON.stringify(owner.requests.map((request) => [request.url(), request.headers().referer]))
  expect([kept, sent].filter((text) => text.includes(code) || text.includes(TOKEN))).toEqual([])
  expect(owner.page.url()).toBe(`${central.adminUrl}/#/federation`)
  await owner.panel('Fleet').getByText(MARKUP).waitFor()
  await owner.audit()
  return url
}

async function writesARuleAndSeesItFire({ owner, federation, central }) {
  const { page, button, sees } = owner
  await owner.open('Rule Studio')
  await sees(`name: ${MARKUP}`)
  await page.getByLabel('Id of a new rule').fill('third')
  await button('Add').click()
  const editor = page.getByRole('textbox', { name: 'The text of rules/third.yaml' })
  await editor.fill(stringify({ rule: rule('third', 'subject.features.odrers@v1 == 3') }))
  await sees(/rules\/third.yaml:\d+:\d+ unknown metric "odrers"; did you mean "orders"/)
  await editor.locator('.cm-lintRange-error').first().waitFor()
  expect(await button('Download proposal').isDisabled()).toBe(true)
  await owner.audit()

  await editor.getByText('odrers').click()
  for (const key of ['Home', 'Shift+End']) await page.keyboard.press(key)
  await page.keyboard.type('- subject.features.or')
  await page.getByRole('option', { name: 'subject.features.orders@v1' }).click()
  await page.keyboard.insertText(' == 0.3')
  await sees('The bundle compiles.')
  await button('Download proposal').click()
  await sees('No proposal was made')
  await editor.getByText('0.3').click()
  for (const key of ['End', 'ArrowLeft', 'Backspace', 'Backspace']) await page.keyboard.press(key)
  await owner.panel('Changes').getByText('== 3').waitFor()

  await button('Simulate').click()
  const simulated = page.getByRole('group', { name: 'Decisions by rule' }).getByRole('cell')
  await expect.poll(() => simulated.allInnerTexts()).toEqual(['third', '0', '1'])
  const { path, sign, run } = desk(federation, central)
  const [download] = await Promise.all([page.waitForEvent('download'), button('Download proposal').click()])
  await download.saveAs(path('proposal.json'))
  expect((await sign('proposal.json', SIGNERS)).stderr).toContain('Adds rule third')
  expect(await run('publish @proposal.json')).toMatchObject({ code: 0 })

  await federation.post(central, [order(PEOPLE[1], 'third', 100, { fields: { cents: 100, coupon: MARKUP } })])
  // The studio opens anew once it notices the new bundle, and would forget a file that was picked before.
  await button('Discard draft').waitFor({ state: 'detached' })
  await button('hello').click()
  await owner.panel('Preview').getByText('Hello again').waitFor()
  await page.getByRole('tab', { name: 'Rules in force' }).click()
  const counts = page.getByRole('row', { name: 'third' }).getByRole('cell')
  await expect.poll(async () => (await counts.allInnerTexts()).slice(3, 5)).toEqual(['1', '1'])
}

async function findsTheDecisionAndProvesIt({ owner, federation }) {
  const { page, button, sees } = owner
  await owner.open('Audit Explorer')
  await page.getByLabel('Only decisions').check()
  await expect.poll(() => page.getByRole('row').count()).toBe(1 + (await federation.rows('decisions')).length)
  await page.getByRole('searchbox').fill('THIRD.')
  await button('Search').click()
  await expect.poll(() => page.getByRole('row').count()).toBe(2)
  await owner.audit()
  await owner.link('decision').click()
  await sees('orders@v1: 3')
  await button('Replay').click()
  await sees('give the same decision')
  await button('Seal the epoch now').click()
  await button('Verify proof').click()
  await sees('The proof holds')
  await owner.audit()

  await page.getByLabel('Network id').fill(`b3:${'0'.repeat(64)}`)
  await button('Verify proof').click()
  await sees('is not from the network')

  // An operator who rewrites a body in the database is found out.
  const record_id = page.url().split('/').at(-1)
  const { body } = (await federation.rows('audit_records')).find((row) => row.record_id === record_id)
  const rewrite = (body) =>
    federation.inDatabase((tx) =>
      tx.on().updateTable('audit_records').set({ body }).where('record_id', '=', record_id).execute(),
    )
  await rewrite(body.replace('third', 'other'))
  await page.reload()
  await button('Verify proof').click()
  await sees('not the one that was sealed')
  await rewrite(body)

  await owner.panel('What was decided').getByRole('link').click()
  await sees(`coupon: "${MARKUP}"`)
  await owner.audit()
}

async function approvesAndErases({ browser, federation, central, pulse }, spentLink) {
  const { token } = (await pulse('token create ann --role approve erase merge')).json
  const ann = await visitor(browser, { colorScheme: 'dark' })
  const { page, button, sees } = ann
  await page.goto(spentLink)
  await sees('That link has been used')
  await ann.audit()
  await page.getByLabel('Admin token').fill(token)
  await page.keyboard.press('Enter')
  // This is how a large outbox answers when its oldest actions are all in other states.
  await page.route(/\/api\/actions\?.*after=$/, (route) =>
    route.fulfill({ json: { actions: [], next: '0' } }),
  )
  await ann.open('Approvals')
  expect(await ann.menu()).toEqual(['Federation', 'Contracts', 'Approvals', 'Rights requests'])
  await ann.audit()
  await button('Approve').press('Enter')
  await page.getByLabel('Reason').fill('a good customer')
  await ann.audit()
  await page.keyboard.press('Enter')
  await sees('Nothing awaits approval')
  expect(await federation.rows('outbox')).toContainEqual(
    expect.objectContaining({ action_type: 'gift', approved_by: 'ann' }),
  )

  await ann.open('Rights requests')
  expect(await button('Export').count()).toBe(0)
  await federation.post(central, [{ identity: { anonymous_id: 'cookie' }, consent: { analytics: true } }])
  await page.getByLabel('Identity').fill('cookie')
  await page.getByLabel('anonymous id').check()
  await page.getByLabel('Merge into the account').fill(PEOPLE[1])
  await button('Merge').click()
  await page.getByLabel('Type the identity again').fill('cookie')
  await button('Merge for good').click()
  await sees('The two ids now name one person')
  expect(await federation.rows('merges')).toMatchObject([{ is_guest: 1 }])
  await page.getByLabel('anonymous id').uncheck()
  await page.getByLabel('Identity', { exact: true }).fill(PEOPLE[1])
  await button('Erase').click()
  expect(await button('Erase for good').isDisabled()).toBe(true)
  await page.getByLabel('Type the identity again').fill(PEOPLE[1])
  await button('Erase for good').click()
  await sees('The person is erased')
  await ann.panel('Erasures').getByRole('row', { name: 'completed ann' }).waitFor()
  await ann.audit()
  expect((await central.decisions()).filter(({ rule_id }) => rule_id === 'third')).toEqual([])
  expect(ann.requests.filter((request) => request.url().includes(PEOPLE[1]))).toEqual([])

  await pulse('token revoke ann')
  await page.getByRole('link', { name: 'Federation' }).click()
  await sees('Sign in to Pulse')
  expect(ann.faults).toEqual([])
}

async function looksAtTheOtherPages({ owner, provider }) {
  const expected = [
    ['Contracts', 'Events', 'consent_missing'],
    ['Contracts', 'Retention', 'until analytics is revoked'],
    ['Contracts', 'Lineage', 'event:shop.order, metric:orders@v1'],
    ['Contracts', 'Compare', '+  id: third'],
    ['Experiments', undefined, 'The bundle has no experiment'],
    ['Models', undefined, 'The bundle has no model'],
    ['Insights', undefined, 'Of the step before'],
    ['Insights', 'Holdout', 'What all experiments together did'],
    ['Shadow ledger', undefined, 'PROXY: not a measure of intent'],
    ['Dead letters', undefined, 'No dead letters'],
  ]
  for (const [title, tab, text] of expected) {
    await owner.open(title, tab)
    await owner.page.locator('main').getByText(text).last().waitFor()
    await owner.audit()
  }
  await owner.open('Pulse Chat')
  provider.script.push({ say: `About ten. ${MARKUP}` })
  await owner.page.getByLabel('Question').fill('How many ordered?')
  await owner.page.keyboard.press('Enter')
  await owner.sees(`About ten. ${MARKUP}`)
  await owner.audit()
}

async function isNoUseToAnotherOrigin({ owner: { page }, central }) {
  const server = createServer((_, response) => response.setHeader('content-type', 'text/html').end()).listen(
    0,
    '127.0.0.1',
  )
  await once(server, 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  // The same tab and the same host, where a cookie would be sent.
  await page.goto(`http://127.0.0.1:${server.address().port}`)
  const outcomes = await page.evaluate(async (url) => {
    const body = JSON.stringify({ rule: 'R1', reason: 'from elsewhere' })
    const tries = await Promise.allSettled([
      fetch(`${url}/api/status`, { credentials: 'include' }),
      fetch(`${url}/api/rules/pause`, {
        method: 'POST',
        body,
        headers: { 'content-type': 'application/json' },
      }),
      fetch(`${url}/api/rules/pause`, { method: 'POST', body, mode: 'no-cors', credentials: 'include' }),
    ])
    const frame = Object.assign(document.createElement('iframe'), { src: url })
    await new Promise((loaded) => document.body.appendChild(frame).addEventListener('load', loaded))
    return [...tries.map(({ value }) => value?.status ?? 'refused'), sessionStorage.length]
  }, central.adminUrl)
  expect(outcomes).toEqual(['refused', 'refused', 0, 0])
  expect(page.frames()[1].url()).toMatch(/^chrome-error:/)
  expect((await central.admin('/api/rules')).rules.filter(({ paused }) => paused)).toEqual([])
}

it.skipIf(!executablePath)(
  'the console does whole jobs, safely and accessibly',
  { timeout: 240_000 },
  async () => {
    const browser = await chromium.launch({ executablePath, args: ['--disable-background-networking'] })
    onTestFinished(() => browser.close())
    const [provider, federation] = [
      await mockProvider({ needsKey: false }),
      await Federation.found({ isLive: true }),
    ]
    const central = await federation.central({
      central: { llm: { provider: 'compatible', url: provider.urlFor('compatible'), model: 'a-model' } },
    })
    await federation.publish(central, shop())
    const edge = await federation.edgeBeside('edge', central, { reports: true })
    await central.admin('/api/fleet/admit', 'POST', { peer_id: edge.status().peer_id, name: MARKUP })
    await federation.post(central, [
      ...PEOPLE.flatMap((each) => [grant(each), order(each, 'first'), order(each, 'second')]),
      order(PEOPLE[0], 'third', 9900),
      order('stranger', 'first'),
    ])
    const pulse = (line, node = central) =>
      command([...line.split(' '), '--url', node.adminUrl], { PULSE_TOKEN: TOKEN })
    const owner = await visitor(browser)
    const world = { browser, federation, central, provider, pulse, owner }

    const link = await signsInByALinkThatLeavesNothing(world)
    await writesARuleAndSeesItFire(world)
    await findsTheDecisionAndProvesIt(world)
    await approvesAndErases(world, link)
    await looksAtTheOtherPages(world)

    await owner.page.goto((await pulse('console', edge)).json.url)
    await expect.poll(owner.menu).toEqual(['Federation', 'Contracts'])
    expect(owner.faults).toEqual([])
    await isNoUseToAnotherOrigin(world)
  },
)
