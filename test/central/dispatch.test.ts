import { once } from 'node:events'
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout } from 'node:timers/promises'
import { Webhook } from 'standardwebhooks'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { Targets } from '../../central/actions/dispatch/config.ts'
import { setFlag } from '../../central/audit/state.ts'
import { CentralConfig } from '../../central/config.ts'
import { IdentityService } from '../../central/people/identity/service.ts'
import { restoreCentral } from '../../central/storage/backup.ts'
import { compileBundle } from '../../contracts/compile.ts'
import { openBackup } from '../../daemon/backup/backup.ts'
import { openingKey } from '../../protocols/crypto/sealing.ts'
import { DAY, HOUR, instant, MINUTE } from '../../protocols/time.ts'
import { grant, order, shopBundle, shopFiles } from '../support/bundles.ts'
import { command } from '../support/commands.ts'
import { Device } from '../support/devices.ts'
import { Federation, TOKEN } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { genesis, key, seedOf } from '../support/records.ts'
import { scratch } from '../support/scratch.ts'

const SECRET = `whsec_${Buffer.alloc(32, 7).toString('base64')}`

const bundleWith = (edit = () => {}) =>
  shopBundle((shop) => {
    const time = () => ({ type: 'timestamp' })
    Object.assign(shop.actions.banner.parameters, { send_after: time(), expires_at: time() })
    shop.actions.credit = {
      target: 'billing',
      side_effect: 'billing_state_change',
      parameters: { amount: { type: 'u32', required: true, max: 100 } },
      idempotency_key: '{subject_id}:{amount}',
      rate_limit: { per_subject: { count: 2, window: '24h' } },
      requires_human_approval: true,
      audit_class: 'billing_credit',
    }
    edit(shop)
  })

const needingApproval = (shop) => Object.assign(shop.actions.banner, { requires_human_approval: true })

/** Central with its targets at a receiver, which gives `answer` to whatever the standard's library verifies. */
async function setUp({ urls = {}, settings = {}, isConfigured = true, registry, more = {} } = {}) {
  const receiver = { got: [], connections: 0, answer: () => [204] }
  const server = createServer(async (request, response) => {
    const { data } = new Webhook(SECRET).verify(await text(request), request.headers)
    receiver.got.push({ ...data, id: request.headers['webhook-id'], path: request.url })
    response.writeHead(...(await receiver.answer(data))).end()
  })
  server.on('connection', () => receiver.connections++)
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const secret = { file: join(scratch({ secret: `\uFEFF${SECRET}\r\n` }), 'secret') }
  const at = (path) => ({
    type: 'webhook',
    url: `http://127.0.0.1:${server.address().port}${path}`,
    secret,
    ...settings,
  })
  const targets = { app: at('/app'), billing: { ...at('/billing'), identity: true } }
  const federation = await Federation.found({ urls, registry })
  onTestFinished(() => server.close().closeAllConnections())
  const world = { federation, receiver, secret, targets }
  world.central = await federation.central({
    central: isConfigured ? { targets, ...more.central } : {},
    ...more.node,
  })
  await federation.publish(world.central, bundleWith())
  return Object.assign(world, {
    restart: async () => {
      await world.central.stop()
      world.central = await federation.central({ central: { targets } })
    },
    run: (line, token = TOKEN) =>
      command(['action', ...line.split(' '), '--url', world.central.adminUrl], { PULSE_TOKEN: token }),
    waiting: async () => (await world.central.admin('/api/actions')).actions,
    warnings: () => world.central.status().warnings.map(({ code }) => code),
    acks: async () =>
      (await federation.rows('audit_records'))
        .sort((a, b) => a.position - b.position)
        .map(({ body }) => JSON.parse(body))
        .filter(({ kind }) => kind === 'action_ack')
        .map(({ status, reason }) => [status, reason].filter(Boolean).join(' ')),
  })
}

describe.for(DATABASES)('dispatch on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('retries under one key, keeps a dead letter, and delivers it when told to', async () => {
    const { federation, central, receiver, run, waiting, acks, warnings } = await setUp({
      urls: await urls(),
      settings: { max_attempts: 2 },
    })
    receiver.answer = () => [429, { 'retry-after': '600' }]
    await federation.decide(central, 1)
    await expect
      .poll(waiting)
      .toMatchObject([{ waiting_for: 'retry', due_at: instant(federation.now + 10 * MINUTE) }])
    expect(warnings()).toContain('target_failing')
    federation.now += 10 * MINUTE
    await expect.poll(waiting).toMatchObject([{ state: 'dead', attempts: 2 }])

    receiver.answer = () => [307, { location: '/elsewhere' }]
    expect((await run('retry --all')).json).toEqual({ retried: 1 })
    await expect.poll(waiting).toMatchObject([{ state: 'dead', last_error: 'http_307' }])
    receiver.answer = () => [200]
    const [{ decision_id, subject_id }] = await central.decisions()
    await run(`retry ${decision_id}`)
    await expect.poll(acks).toEqual(['failed http_429', 'rejected http_307', 'success'])
    expect((await run(`show ${decision_id}`)).json).toMatchObject({ state: 'closed', acks: { length: 3 } })
    expect(receiver.got).toEqual(Array(4).fill(receiver.got[0]))
    expect(receiver.got[0]).toMatchObject({
      id: decision_id,
      subject_id,
      path: '/app',
      params: { banner_id: 'R1' },
    })
    expect(receiver.got[0]).not.toHaveProperty('identity')
  })

  test('does not wait out the hours by which its clock was ahead, but keeps to a send_after', async () => {
    const world = await setUp({ urls: await urls() })
    const { federation, receiver, run, waiting } = world
    const right = federation.now
    const reasons = async () => (await waiting()).map(({ waiting_for }) => waiting_for).sort()
    const putOffWhileAhead = async () => {
      federation.now = right + 3 * HOUR
      receiver.answer = () => [429, { 'retry-after': '600' }]
      await federation.decide(world.central, 1)
      await expect.poll(reasons).toEqual(['retry', 'send_after'])
      receiver.answer = () => [204]
    }
    await federation.post(world.central, [grant('ann')])
    const later = JSON.stringify({ banner_id: 'later', send_after: instant(right + DAY) })
    await run(`issue banner --identity ann --reason test --params ${later}`)

    await putOffWhileAhead()
    await world.central.stop()
    federation.now = right
    await world.restart()
    await expect.poll(reasons).toEqual(['send_after'])

    await putOffWhileAhead()
    await world.restart()
    expect(await reasons()).toEqual(['retry', 'send_after'])
    federation.now = right
    await expect.poll(reasons).toEqual(['send_after'])
    expect(receiver.got.map(({ params }) => params.banner_id)).toEqual(Array(4).fill('R1'))
  })

  test("issues by hand under a rule's checks, and nobody approves their own request", async () => {
    const { federation, central, receiver, run, acks } = await setUp({ urls: await urls() })
    const tokenFor = async (name, ...roles) =>
      (await central.admin('/api/tokens', 'POST', { name, roles })).token
    const [ida, abe] = [await tokenFor('ida', 'issue', 'approve'), await tokenFor('abe', 'approve')]
    await federation.post(central, [{ identity: 'zoë', consent: { analytics: true } }])
    const issue = (action, params, token = ida, who = 'zoë') =>
      run(`issue ${action} --identity ${who} --reason goodwill --params ${JSON.stringify(params)}`, token)
    const refusal = async (result) => ((await result).code === 1 ? (await result).stderr : 'accepted')

    expect(await refusal(issue('credit', { amount: 5 }, abe))).toContain('the role issue')
    expect(await refusal(issue('credit', { amount: 101 }))).toContain('amount: expected')
    expect(await refusal(issue('credit', {}))).toContain('needs the parameter')
    expect(await refusal(issue('credit', { amount: 5 }, ida, 'nobody'))).toContain('no such person')
    expect(await refusal(issue('banner', { banner_id: 'b' }))).toContain('does not consent to offers')
    const first = (await issue('credit', { amount: 5 })).json.decision_id
    expect(await refusal(issue('credit', { amount: 5 }))).toContain('idempotency key')
    const second = (await issue('credit', { amount: 6 })).json.decision_id
    expect(await refusal(issue('credit', { amount: 7 }))).toContain('rate limit')

    expect(await refusal(run(`approve ${first}`, ida))).toContain('someone else must approve')
    expect(await refusal(run(`retry ${first}`))).toContain('is awaiting_approval')
    expect((await run('list', abe)).lines.map(({ params }) => params.amount).sort()).toEqual([5, 6])
    const [seen] = (await run('list', await tokenFor('otto', 'operate'))).lines
    expect([seen.state, seen.params, seen.subject_id]).toEqual(['awaiting_approval', undefined, undefined])
    await run(`deny ${second} --reason twice`, abe)
    await run(`approve ${first}`, abe)
    await expect.poll(acks).toEqual(['denied twice', 'success'])
    expect(receiver.got).toMatchObject([
      { path: '/billing', identity: 'zoë', params: { amount: 5 }, id: expect.stringMatching(/^credit:b3:/) },
    ])
    const log = (await federation.rows('audit_records')).map(({ body }) => body).join('\n')
    expect(log).toMatch(/"actor":"abe".*"kind":"action_approved"/)
    expect(log).not.toContain('zoë')
  })

  test('frees the key of a refused request by hand, unless it was attempted', async () => {
    const { federation, central, receiver, run, waiting } = await setUp({ urls: await urls() })
    await federation.publish(
      central,
      bundleWith((shop) => delete shop.actions.credit.rate_limit),
    )
    await federation.post(central, [grant('ann')])
    const ida = (await central.admin('/api/tokens', 'POST', { name: 'ida', roles: ['issue'] })).token
    const issue = () => run('issue credit --identity ann --reason test --params {"amount":5}', ida)
    for (const verb of ['deny', 'cancel'])
      await run(`${verb} ${(await issue()).json.decision_id} --reason no`)
    receiver.answer = () => [400]
    await run(`approve ${(await issue()).json.decision_id}`)
    await expect.poll(waiting).toMatchObject([{ state: 'dead' }])
    expect((await run('cancel --all --reason no')).json).toEqual({ cancelled: 1 })
    expect((await issue()).stderr).toContain('idempotency key')
  })

  test.for([
    ['its round', 2],
    ['the next round', 3],
  ])('obeys a revocation that comes while a claimed action waits in %s', async ([, held]) => {
    const settings = { concurrency: 1 }
    const { federation, central, receiver, acks } = await setUp({ urls: await urls(), settings })
    const claimed = async () => (await federation.rows('outbox')).filter(({ claim }) => claim).length
    // With the worker's clock stopped the first round is quick. So the second has two actions, and the third is
    // claimed while those are sent.
    const now = performance.now()
    const stopped = vi.spyOn(performance, 'now').mockReturnValue(now)
    onTestFinished(() => stopped.mockRestore())
    const answer = Promise.withResolvers()
    receiver.answer = () => (receiver.got.length === held ? answer.promise : [204])
    await federation.decide(central, 5)
    await expect
      .poll(async () => [receiver.got.length, await claimed(), await acks()])
      .toEqual([held, 4, ['success']])

    const revocations = [0, 1, 2, 3, 4].map((n) => ({ identity: `person-${n}`, consent: { offers: false } }))
    await federation.post(central, revocations)
    stopped.mockReturnValue(now + 60)
    answer.resolve([204])
    await expect.poll(claimed).toBe(0)
    stopped.mockRestore()
    await expect
      .poll(async () => (await acks()).map((ack) => ack.split(' ')[0]))
      .toEqual([...Array(held).fill('success'), ...Array(5 - held).fill('withdrawn')])
    expect(receiver.got).toHaveLength(held)
  })

  test('writes nothing back for a person who is erased during an attempt', async () => {
    const { federation, central, receiver } = await setUp({ urls: await urls() })
    const tables = ['outbox', 'action_acks', 'decisions']
    const answer = Promise.withResolvers()
    receiver.answer = () => answer.promise
    await federation.decide(central, 1)
    await expect.poll(() => receiver.got.length).toBe(1)
    const erase = ['subject', 'erase', 'person-0', '--yes', '--url', central.adminUrl]
    expect((await command(erase, { PULSE_TOKEN: TOKEN })).json).toMatchObject({ found: true })
    answer.resolve([503])
    await central.stop()
    for (const table of tables) expect(await federation.rows(table)).toEqual([])
  })
})

it.skipIf(DATABASES[1].isMissing)('two replicas send each action once', async () => {
  const urls = await DATABASES[1].urls()
  const { federation, central, receiver, targets, acks } = await setUp({ urls, settings: { concurrency: 2 } })
  const peer_keys = ['central', 'second'].map((name) => key(name).publicKey)
  await federation.amend(central, { central: { ...federation.first.central, peer_keys } })
  const second = await federation.central({ name: 'second', peers: [central], central: { targets } })
  await expect.poll(() => [second.sequence(), second.problems()]).toEqual([1, []])
  // A replica has two attempts under way at most, so four show that both are at work.
  const answer = Promise.withResolvers()
  receiver.answer = () => {
    if (receiver.got.length === 4) answer.resolve([204])
    return answer.promise
  }
  await federation.decide(central, 24)
  await expect.poll(acks).toEqual(Array(24).fill('success'))
  expect(receiver.got).toHaveLength(24)
})

it('waits for its target, a halt and a recovery, and checks consent and time when it is sent', async () => {
  const world = await setUp({ isConfigured: false })
  const { federation, receiver, run, waiting, acks, warnings } = world
  await federation.post(world.central, [grant('ann'), grant('bob'), order('bob', 'a'), order('bob', 'b')])
  const issue = (params) =>
    run(`issue banner --identity ann --reason test --params ${JSON.stringify(params)}`)
  await issue({ banner_id: 'soon', expires_at: instant(federation.now + MINUTE) })
  await issue({ banner_id: 'later', send_after: instant(federation.now + HOUR) })
  await issue({ banner_id: 'now' })
  const reasons = async () => [...new Set((await waiting()).map(({ waiting_for }) => waiting_for))]
  expect((await reasons()).sort()).toEqual(['device', 'send_after'])
  expect(warnings()).not.toContain('target_unconfigured')

  await federation.post(world.central, [{ identity: 'bob', consent: { offers: false } }])
  await federation.publish(world.central, undefined)
  expect((await issue({ banner_id: 'halted' })).stderr).toContain('is halted')
  await world.restart()
  expect(await reasons()).toEqual(['halted'])

  await federation.inDatabase((tx) => setFlag(tx, 'restored', { taken_at: instant(federation.now) }))
  await world.restart()
  await federation.publish(world.central, bundleWith())
  expect(await reasons()).toEqual(['restored'])
  // A start makes a round at once, and a stop waits for it.
  await world.restart()
  await world.restart()
  expect(receiver.got).toEqual([])

  federation.now += 2 * MINUTE
  await world.central.admin('/api/recover', 'POST', { alone: true, without_journal: true })
  await expect
    .poll(async () => (await acks()).sort())
    .toEqual(['expired expires_at', 'success', 'withdrawn consent_revoked_meanwhile'])
  expect(await reasons()).toEqual(['send_after'])
  federation.now += HOUR
  await expect.poll(() => receiver.got.map(({ params }) => params.banner_id)).toEqual(['now', 'later'])
})

it('holds back what is too old or was rolled back, and waits for a usable secret', async () => {
  const { federation, central, receiver, secret, run, acks, warnings } = await setUp()
  writeFileSync(secret.file, 'hunter2')
  await expect.poll(central.problems).toContain('dispatch_failing')
  expect(JSON.stringify([central.status(), federation.logs])).not.toContain('hunter2')
  await federation.decide(central, 1)
  federation.now += 73 * HOUR
  await federation.publish(
    central,
    bundleWith((shop) => Object.assign(shop.rules[0], { priority: 2 })),
  )
  await federation.decide(central, 1)
  await federation.publish(central, bundleWith(), { rollback: true })
  writeFileSync(secret.file, SECRET)
  await expect.poll(async () => (await acks()).sort()).toEqual(['failed contract_retired', 'failed too_old'])
  await expect.poll(warnings).toContain('dead_letters')
  expect(receiver.got).toEqual([])

  await run(`cancel ${(await central.decisions())[0].decision_id} --reason stale`)
  await run('retry --all --rule R1')
  await expect.poll(async () => (await acks()).slice(2)).toEqual(['cancelled stale', 'success'])
})

it("keeps to one message a day in the person's own time zone", async () => {
  const { federation, central, receiver, run } = await setUp()
  const inZones = (shop) => {
    shop.events.order.fields.zone = { type: 'string', pii: false }
    shop.dimensions = { timezone: { type: 'string', sources: [{ event: 'shop.order', field: 'zone' }] } }
    Object.assign(shop.actions.banner, {
      side_effect: 'outbound_message',
      idempotency_key: '{subject_id}:{send_day}',
    })
  }
  await federation.publish(central, bundleWith(inZones))
  const midnightInTokyo = Math.ceil(federation.now / DAY) * DAY + 15 * HOUR
  federation.now = midnightInTokyo - MINUTE
  const fields = { cents: 1, zone: 'Asia/Tokyo' }
  await federation.post(central, [
    grant('aki'),
    order('aki', 'a', 1, { fields }),
    order('aki', 'b', 1, { fields }),
  ])
  const issue = () => run('issue banner --identity aki --reason test --params {"banner_id":"b"}')
  expect((await issue()).stderr).toContain('idempotency key')
  federation.now = midnightInTokyo
  expect((await issue()).code).toBe(0)
  await expect.poll(() => new Set(receiver.got.map(({ id }) => id)).size).toBe(2)
})

it('sends what one channel has retired and another still accepts', async () => {
  const quorum = genesis().channels['pulse/main']
  const channels = { 'pulse/main': quorum, 'pulse/canary': quorum }
  const { federation, central, acks } = await setUp({
    registry: { channels },
    more: { central: { channels: Object.keys(channels) } },
  })
  await federation.publish(central, bundleWith(), { channel: 'pulse/canary' })
  const next = bundleWith((shop) => Object.assign(shop.rules[0], { priority: 2 }))
  await federation.publish(central, next, { channel: 'pulse/canary', grace_days: 0 })
  expect(central.ledger.channel('pulse/canary', federation.now).retired).toEqual([bundleWith().id])
  await federation.decide(central, 1)
  await expect.poll(acks).toEqual(['success'])
})

it('holds a queued action for approval once the bundle asks for it', async () => {
  const world = await setUp({ isConfigured: false })
  const { federation, receiver, run, waiting, acks } = world
  await federation.decide(world.central, 1)
  await federation.publish(world.central, bundleWith(needingApproval))
  await world.restart()
  await expect.poll(waiting).toMatchObject([{ state: 'awaiting_approval' }])
  expect(receiver.got).toEqual([])
  await run(`approve ${(await waiting())[0].decision_id}`)
  await expect.poll(acks).toEqual(['success'])
})

it('holds back a rolled-back action that was retried for another reason', async () => {
  const { federation, central, receiver, run, waiting, acks } = await setUp()
  await federation.publish(
    central,
    bundleWith((shop) => Object.assign(shop.rules[0], { priority: 2 })),
  )
  receiver.answer = () => [401]
  await federation.decide(central, 1)
  await expect.poll(waiting).toMatchObject([{ state: 'dead' }])
  await federation.publish(central, bundleWith(), { rollback: true })
  receiver.answer = () => [204]
  await run('retry --all')
  await expect.poll(acks).toEqual(['rejected http_401', 'failed contract_retired'])
})

it("cancels a rule's actions that await approval too", async () => {
  const { federation, central, run, waiting } = await setUp()
  await federation.publish(central, bundleWith(needingApproval))
  await federation.decide(central, 2)
  expect((await run('cancel --all --rule R1 --reason wrong')).json).toEqual({ cancelled: 2 })
  expect(await waiting()).toEqual([])
})

it('checks what is issued by hand against its template', async () => {
  const { federation, central, run } = await setUp()
  const files = shopFiles((shop) => {
    const parameters = { template_id: { type: 'string' }, template_params: { type: 'map<string, string>' } }
    shop.actions.push = { ...shop.actions.banner, side_effect: 'outbound_message', parameters }
  })
  const template = {
    id: 'hello',
    action: 'push',
    medium: 'push',
    text: 'Hi {{params.name}}',
    default_locale: 'en',
  }
  files['hello.yaml'] = JSON.stringify({ template })
  await federation.publish(central, compileBundle(new Map(Object.entries(files))))
  await federation.post(central, [grant('ann')])
  const issue = (template_id, template_params) =>
    run(
      `issue push --identity ann --reason test --params ${JSON.stringify({ template_id, template_params })}`,
    )
  expect((await issue('helo')).stderr).toMatch(/no template .*did you mean/)
  expect((await issue('hello')).stderr).toContain('prints template_params.name')
  expect((await issue('hello', { name: 'unhackable' })).stderr).toContain('nobody can keep')
  expect((await issue('hello', { name: 'Ann' })).code).toBe(0)
})

it('pays under the same key after a restore that gives the person a new pseudonym', async () => {
  const holders = await Promise.all(['olga', 'omar', 'otto'].map((name) => openingKey(seedOf(name))))
  const keys = holders.map(({ publicKey }) => publicKey)
  const node = { backup: { dir: scratch(), keys: keys.slice(0, 1), identity_keys: keys } }
  const more = { node, central: { journal_dir: scratch() } }
  const { federation, central, receiver, targets } = await setUp({ more })
  const dir = federation.dirOf('central')
  writeFileSync(join(dir, 'identity.key'), 'k')
  const paying = bundleWith((shop) => {
    Object.assign(shop.actions.banner, {
      side_effect: 'billing_state_change',
      idempotency_key: '{subject_id}:{banner_id}',
    })
    for (const rule of shop.rules) rule.max_event_age = '1h'
  })
  await federation.publish(central, paying)
  const { backup } = await central.admin('/api/backup', 'POST')
  const items = ['ann', 'bob'].flatMap((each) => [grant(each), order(each, 'a'), order(each, 'b')])
  await federation.post(central, items)
  await expect.poll(() => receiver.got.length).toBe(2)
  await central.stop()

  for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true })
  await restoreCentral(await openBackup(backup, holders), dir, CentralConfig.parse({}))
  const restored = await federation.central({ ...node, central: { ...more.central, targets } })
  await restored.admin('/api/recover', 'POST', { alone: true })
  await federation.publish(restored, paying)
  await federation.post(restored, items)
  await expect.poll(() => receiver.got.length).toBe(4)
  const distinct = (field) => new Set(receiver.got.map((each) => each[field])).size
  expect([distinct('subject_id'), distinct('id'), distinct('idempotency_key')]).toEqual([4, 2, 2])
})

it('tries again after a refusal by a target whose clock differs, but not once they agree', async () => {
  const { federation, central, receiver, waiting } = await setUp()
  receiver.answer = () => [401, { date: new Date(Date.now() - HOUR).toUTCString() }]
  await federation.decide(central, 1)
  await expect.poll(waiting).toMatchObject([{ waiting_for: 'retry', last_error: 'clock_skew' }])
  receiver.answer = () => [401]
  federation.now += MINUTE
  await expect.poll(waiting).toMatchObject([{ state: 'dead', last_error: 'http_401' }])
})

it('gives up an attempt that gets no answer', async () => {
  const { federation, central, receiver, waiting } = await setUp({ settings: { timeout_seconds: 0.05 } })
  receiver.answer = () => new Promise(() => {})
  await federation.decide(central, 1)
  await expect.poll(waiting).toMatchObject([{ waiting_for: 'retry', last_error: 'timeout' }])
})

it('sends a backlog over `concurrency` connections, each action once', async () => {
  const { federation, central, receiver, acks } = await setUp({ settings: { concurrency: 2 } })
  await federation.decide(central, 21)
  await expect.poll(acks).toEqual(Array(21).fill('success'))
  expect([receiver.got.length, new Set(receiver.got.map(({ id }) => id)).size]).toEqual([21, 21])
  expect(receiver.connections).toBe(2)
})

it.each([
  [{ url: 'http://billing.example/' }, 'plain HTTP'],
  [{ url: 'https://me:pw@billing.example/' }, 'no password'],
  [{ url: 'billing.example' }, 'expected a URL'],
  [{ secret: SECRET }, 'never the secret itself'],
])('the config refuses %j', (change, message) => {
  const billing = { type: 'webhook', url: 'https://billing.example/', secret: { env: 'S' }, ...change }
  expect(Targets.safeParse({ billing }).error.message).toContain(message)
})

it("leaves the app's actions to a person's device if told to, and can give the marketing pseudonym", async () => {
  const { federation, central, receiver, waiting } = await setUp({
    settings: { only_without_device: true, pseudonym: 'marketing' },
  })
  const phone = await Device.of(federation, central, 'ann')
  await federation.post(
    central,
    ['ann', 'bob'].flatMap((each) => [grant(each), order(each, 'a'), order(each, 'b')]),
  )
  await expect.poll(waiting).toMatchObject([{ subject_id: phone.state.subject_id, waiting_for: 'device' }])
  expect(receiver.got).toMatchObject([{ subject_id: expect.stringMatching(/^mkt_/) }])
  expect((await phone.ask('pending')).actions).toHaveLength(1)

  await phone.ask('sign_out')
  federation.now += MINUTE
  await expect.poll(waiting).toEqual([])
  expect(receiver.got).toHaveLength(2)
})

it('uses up no attempt while identity mapping fails', async () => {
  const { federation, central, receiver, waiting } = await setUp({ settings: { identity: true } })
  const { handle } = IdentityService.prototype
  let failures = 2
  const spy = vi.spyOn(IdentityService.prototype, 'handle').mockImplementation(function (call, ...rest) {
    const fails = call.operation === 'resolve' && failures-- > 0
    return fails ? Promise.reject(new Error('down')) : handle.call(this, call, ...rest)
  })
  onTestFinished(() => spy.mockRestore())
  receiver.answer = () => [503]
  await federation.decide(central, 1)
  await expect.poll(waiting).toMatchObject([{ last_error: 'http_503' }])
  expect(failures).toBeLessThan(0)
  expect(await waiting()).toMatchObject([{ attempts: 1 }])
})

it('obeys a revocation that comes while identity mapping is slow to name the person', async () => {
  const { federation, central, receiver, acks } = await setUp({ settings: { identity: true } })
  const { handle } = IdentityService.prototype
  const spy = vi.spyOn(IdentityService.prototype, 'handle').mockImplementation(async function (
    call,
    ...rest
  ) {
    if (call.operation === 'resolve') {
      await federation.post(central, [{ identity: 'ann', consent: { offers: false } }])
      await setTimeout(60)
    }
    return handle.call(this, call, ...rest)
  })
  onTestFinished(() => spy.mockRestore())
  await federation.post(central, [grant('ann'), order('ann', 'a'), order('ann', 'b')])
  await expect.poll(acks).toEqual(['withdrawn consent_revoked_meanwhile'])
  expect(receiver.got).toEqual([])
})
