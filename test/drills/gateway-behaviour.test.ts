import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { Webhook } from 'standardwebhooks'
import Stripe from 'stripe'
import { describe, expect, it, vi } from 'vitest'
import { keyringOf, publicKeysOf } from '../../central/keys.ts'
import { PUBLIC_SOURCE } from '../../protocols/telemetry/gateway.ts'
import { HOUR, instant, MINUTE, SECOND } from '../../protocols/time.ts'
import { backedUp } from '../support/backups.ts'
import { edits, grant, order, renaming } from '../support/bundles.ts'
import { centralSeeds, Federation } from '../support/federation.ts'
import { gatewayBeside, identify, mappedBundle, saying, track, YES } from '../support/gateway.ts'
import { DATABASES } from '../support/postgres.ts'
import { filesHolding } from '../support/processes.ts'
import { key } from '../support/records.ts'

const NO = saying({ analytics: false })

function viewOf(central) {
  const held = (identity) => central.admin('/api/subjects/export', 'POST', { identity })
  return {
    held,
    eventsOf: async (identity) => ((await held(identity)).events ?? []).filter(({ fields }) => fields),
    consentOf: async (identity) => (await held(identity)).consent?.purposes,
    withdraw: (identity, ...purposes) =>
      central.admin('/api/subjects/withdraw', 'POST', { identity, purposes }),
    erase: (identity) => central.admin('/api/subjects/erase', 'POST', { identity }),
    rejections: async () =>
      (await central.admin('/api/rejections')).rejections
        .map(({ source, reason, event_type, detail, count }) =>
          [source, reason, event_type, detail, count].filter(Boolean).join(' '),
        )
        .sort(),
  }
}

async function world({ edit, settings, ...options } = {}) {
  const { federation, central, bundle } = await Federation.withCentral({
    bundle: mappedBundle(edit),
    ...options,
  })
  const gateway = await gatewayBeside(federation, central, settings)
  return { federation, central, bundle, gateway, ...viewOf(central) }
}

describe.for(DATABASES)('what a sender repeats, on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('undoes no unsubscribe, through a restart or another gateway, until the sender changes its answer', async () => {
    const { federation, central, gateway, consentOf, withdraw } = await world({ urls: await urls() })
    await gateway.send([track('ann', YES)])
    await withdraw('ann', 'offers')
    await gateway.send([track('ann', YES)])
    await gateway.stop()
    const restarted = await gatewayBeside(federation, central)
    const other = await gatewayBeside(federation, central, { name: 'other' })
    await restarted.send([track('ann', YES)])
    await other.send([track('ann', YES), track('ann', { ...YES, anonymousId: 'new-phone' })])
    await other.send([track('ann', YES)], { as: await other.newKey('second-backend') })
    expect(await consentOf('ann')).toMatchObject({ analytics: true, offers: false })

    await restarted.send([track('ann', saying({ offers: false }))])
    await other.send([track('ann', YES)])
    expect(await consentOf('ann')).toMatchObject({ offers: true })
  })

  test("undoes no unsubscribe with a new device's first yes after another device's no", async () => {
    const { federation, gateway, consentOf, withdraw } = await world({ urls: await urls() })
    const from = async (anonymousId, offers) => {
      federation.now += SECOND
      await gateway.send([track('ann', { ...saying({ analytics: true, offers }), anonymousId })])
      return (await consentOf('ann')).offers
    }
    await from('laptop', true)
    await withdraw('ann', 'offers')
    expect([await from('laptop', false), await from('old-phone', true)]).toEqual([false, false])
    expect([await from('old-phone', false), await from('old-phone', true)]).toEqual([false, true])
  })

  test('deletes nothing again with a stale no, and two devices do not overrule each other in turn', async () => {
    const { federation, central, gateway, eventsOf, consentOf } = await world({ urls: await urls() })
    const [phone, laptop] = [{ anonymousId: 'phone' }, { anonymousId: 'laptop' }]
    await gateway.send([track('ann', { ...YES, ...phone })])
    await gateway.send([track('ann', { ...NO, ...laptop })])
    await gateway.send([track('ann', { ...YES, ...phone })])
    expect([await eventsOf('ann'), (await consentOf('ann')).analytics]).toEqual([[], false])

    federation.now += SECOND
    await federation.post(central, [
      grant('ann', { changed_at: instant(federation.now) }),
      order('ann', 'kept'),
    ])
    await gateway.send([track('ann', { ...NO, ...laptop, messageId: 'also-kept' })])
    expect((await eventsOf('ann')).map(({ event_id }) => event_id)).toEqual(['kept', 'also-kept'])
  })

  test('counts in the order of its times, and changes nothing when it is all sent again', async () => {
    const { federation, gateway, eventsOf, consentOf } = await world({ urls: await urls() })
    const at = (minutes) => ({ timestamp: instant(federation.now - minutes * MINUTE) })
    await gateway.send([track('ann', { ...NO, ...at(1) })])
    await gateway.send([track('ann', { ...YES, ...at(2) })])
    expect((await consentOf('ann')).analytics).toBe(false)

    const undated = [track('bob', YES), identify('bob', NO), track('bob', YES), track('bob', YES)]
    for (const _ of ['once', 'again']) {
      await gateway.send(undated)
      expect([(await eventsOf('bob')).length, (await consentOf('bob')).analytics]).toEqual([2, true])
    }
  })

  test('brings no erased person back, until the sender has said no and then yes', async () => {
    const { federation, gateway, held, erase } = await world({ urls: await urls() })
    const traits = { email: 'ann@example.org', firstName: 'Ann', plan: 'pro' }
    await gateway.send([identify('ann', { ...YES, traits }), track('ann', YES)])
    await erase('ann')
    await gateway.send([identify('ann', { ...YES, traits }), track('ann', YES)])
    expect((await held('ann')).error.code).toBe('not_found')
    expect(await federation.rows('sender_statements')).toEqual([])

    await gateway.send([identify('ann', { ...saying({ analytics: false, offers: false }), traits })])
    expect((await held('ann')).error.code).toBe('not_found')
    await gateway.send([identify('ann', { ...YES, traits })])
    expect(await held('ann')).toMatchObject({
      contacts: { email: { address: 'ann@example.org' } },
      dimensions: { plan: 'pro' },
    })
    await erase('ann')
    expect(await federation.rows('sender_statements')).toEqual([])
  })

  test("brings no erased person back with one device's stale yes after another's no, or after a late no", async () => {
    const { federation, gateway, held, erase } = await world({ urls: await urls() })
    const [phone, laptop] = [
      { ...YES, anonymousId: 'phone' },
      { ...NO, anonymousId: 'laptop' },
    ]
    const late = identify('bob', { ...NO, timestamp: instant(federation.now) })
    await gateway.send([track('ann', phone), track('ann', laptop), late, track('bob', YES)])
    await erase('ann')
    await erase('bob')
    await gateway.send([track('ann', laptop), late])
    await gateway.send([track('ann', phone), track('bob', YES)])
    expect([(await held('ann')).error?.code, (await held('bob')).error?.code]).toEqual([
      'not_found',
      'not_found',
    ])

    await gateway.send([track('ann', { ...laptop, ...YES })])
    expect((await held('ann')).consent.purposes.analytics).toBe(true)
  })

  test('sets the address, the profile and a dimension, and keeps what was changed elsewhere', async () => {
    const { federation, central, gateway, held, eventsOf, withdraw } = await world({ urls: await urls() })
    const traits = { email: 'zq@planted.example', firstName: 'Zebulon', plan: 'free', phone: '555-0100' }
    const repeated = (more, answers = { analytics: true, offers: true }) =>
      gateway.send([track('ann', saying(answers, { traits: { ...traits, ...more } }))])
    const facts = async () => {
      const { contacts, profile, dimensions } = await held('ann')
      return [contacts.email?.address, profile.first_name?.value, dimensions.plan]
    }
    await repeated({}, { analytics: true })
    expect(await facts()).toEqual(['zq@planted.example', undefined, 'free'])
    await repeated()
    expect(await facts()).toEqual(['zq@planted.example', 'Zebulon', 'free'])

    await federation.post(central, [{ identity: 'ann', contact: { email: null } }])
    await repeated({ plan: 'pro' })
    await repeated({ plan: 'pro' })
    expect(await facts()).toEqual([undefined, 'Zebulon', 'pro'])
    expect((await eventsOf('ann')).filter(({ event_type }) => event_type === 'shop.traits')).toHaveLength(2)

    await withdraw('ann', 'offers')
    await repeated({ plan: 'pro', email: 'new@planted.example' })
    expect(await facts()).toEqual(['new@planted.example', undefined, 'pro'])
    federation.now += SECOND
    await federation.post(central, [grant('ann', { changed_at: instant(federation.now) })])
    await repeated({ plan: 'pro', email: 'new@planted.example' })
    expect(await facts()).toEqual(['new@planted.example', 'Zebulon', 'pro'])

    const planted = ['Zebulon', 'planted.example', '555-0100']
    const stored = JSON.stringify([federation.logs, await federation.rows('sender_statements')])
    for (const text of planted) {
      expect(stored).not.toContain(text)
      for (const name of ['gateway', 'central'])
        expect(filesHolding(federation.dirOf(name), text)).toEqual([])
    }
  })

  test("joins a guest and a former id to an account, and not a shared computer's second user", async () => {
    const { federation, gateway, held, eventsOf, consentOf, erase } = await world({ urls: await urls() })
    const computer = { anonymousId: 'computer' }
    const analyticsOnly = saying({ analytics: true })
    await gateway.send([track(null, { ...computer, ...YES }), track('former-id', analyticsOnly)])
    await gateway.send([identify('ann', { ...computer, ...analyticsOnly }), track('ann', computer)])
    await gateway.send([{ type: 'alias', previousId: 'former-id', userId: 'ann' }])
    await gateway.send([identify('bob', { ...computer, ...YES }), track('bob', computer)])
    await gateway.send([track(null, { ...computer, ...YES }), { type: 'group', userId: 'ann', groupId: 7 }])
    expect([(await eventsOf('ann')).length, (await eventsOf('bob')).length]).toEqual([4, 1])
    expect((await held('former-id')).subject_id).toBe((await held('ann')).subject_id)
    expect(await consentOf('ann')).toMatchObject({ analytics: true, offers: false })
    expect(await federation.rows('tenants')).toMatchObject([{ tenant: '7' }])

    await erase('ann')
    expect(await federation.rows('sender_statements')).toHaveLength(1)
  })

  test('undoes no unsubscribe after a restore has lost the change before it', async () => {
    const { federation, central, settings, take, restore } = await backedUp({
      urls: await urls(),
      bundle: mappedBundle(),
    })
    const gateway = await gatewayBeside(federation, central)
    await gateway.send([
      identify('ann', saying({ offers: false })),
      identify('bob', saying({ offers: false })),
    ])
    const backup = await take()
    await gateway.send([identify('ann', YES), identify('bob', YES)])
    federation.now += SECOND
    await viewOf(central).withdraw('ann', 'offers')

    await gateway.stop()
    await restore(backup, await urls())
    federation.now += SECOND
    const restored = await federation.central(settings)
    await restored.admin('/api/recover', 'POST', { alone: true })
    await federation.publish(restored, mappedBundle())
    const again = await gatewayBeside(federation, restored, { name: 'again' })
    await again.send([identify('ann', YES), identify('bob', YES)])
    const { consentOf } = viewOf(restored)
    expect([(await consentOf('ann')).offers, (await consentOf('bob')).offers]).toEqual([false, true])
  })
})

describe('a public write key', () => {
  const page = (more) => ({ type: 'page', messageId: `${Math.random()}`, properties: { path: '/' }, ...more })

  it("sends only what allows its source, and changes nothing of an account's", async () => {
    const { federation, gateway, held, eventsOf, rejections } = await world()
    const as = await gateway.newKey('website', true)
    const traits = { email: 'ann@example.org', firstName: 'Ann' }
    await gateway.send([identify('ann', { ...saying({ analytics: true, offers: true }), traits })])
    const { exported_at: _, ...before } = await held('ann')

    const claims = (userId) => [
      identify(userId, {
        ...NO,
        anonymousId: 'stranger',
        traits: { email: 'x@example.org', firstName: 'X', plan: 'pro' },
      }),
      { type: 'alias', userId, previousId: 'bob' },
      { type: 'group', userId, groupId: 'rival' },
      track(userId),
      page({ userId, anonymousId: 'stranger', ...NO }),
    ]
    const [known, unknown] = [
      await gateway.send(claims('ann'), { as }),
      await gateway.send(claims('nobody'), { as }),
    ]
    expect(known.rejected.map(({ reason }) => reason)).toEqual([
      'not_public',
      'source_not_allowed',
      'consent_missing',
    ])
    expect([unknown.rejected, unknown.dropped]).toEqual([known.rejected, known.dropped])
    const lines = [
      { identity: 'ann', consent: { analytics: false } },
      { identity: 'ann', contact: { email: null } },
    ]
    expect(await gateway.post('/v1/events', lines, { as })).toMatchObject({ accepted: 0, refused: 2 })
    await gateway.drained()
    expect(await held('ann')).toEqual({ ...before, exported_at: expect.any(String) })
    expect(await federation.rows('tenants')).toEqual([])
    expect(await rejections()).toContain('public source_not_allowed shop.order 2')

    await gateway.send(
      [page({ userId: 'ann' }), page({ anonymousId: 'guest', ...YES }), page({ anonymousId: 'g-2', ...YES })],
      { as },
    )
    expect(await eventsOf('ann')).toMatchObject([{ source: PUBLIC_SOURCE, event_type: 'shop.viewed' }])
    expect(await eventsOf({ anonymous_id: 'g-2' })).toHaveLength(1)
  })

  it('is held to the same by central, whatever a gateway lets through', async () => {
    const { federation, central, consentOf } = await world()
    await federation.post(central, [grant('ann')])
    const items = [
      { identity: 'ann', consent: { analytics: false } },
      { identity: 'ann', contact: { email: 'x@example.org' } },
      { identity: 'ann', profile: { first_name: 'X' } },
      { identity: 'ann', merge: { from: 'bob' } },
      order('ann', 'a'),
    ].map((item) => ({ gateway: 'public', item }))
    const statement = {
      gateway: 'statement',
      is_public: true,
      sender: 'site',
      identity: 'ann',
      message_id: 'm',
    }
    const { outcomes } = await federation.post(central, [
      ...items,
      { ...statement, at: federation.now, consent: { analytics: false }, tenant: 'rival' },
    ])
    expect(outcomes.slice(0, 5)).toEqual(Array(5).fill('source_not_allowed'))
    expect([(await consentOf('ann')).analytics, await federation.rows('tenants')]).toEqual([true, []])
  })

  it('cannot revoke for an account through a guest who has joined it', async () => {
    const { gateway, eventsOf, consentOf } = await world()
    const as = await gateway.newKey('website', true)
    await gateway.send([page({ anonymousId: 'g-1', ...YES })], { as })
    await gateway.send([identify('ann', { anonymousId: 'g-1', ...YES }), track('ann')])
    await gateway.send([page({ anonymousId: 'g-1', ...NO })], { as })
    expect((await eventsOf('ann')).map(({ event_type }) => event_type).sort()).toEqual([
      'shop.order',
      'shop.viewed',
    ])
    expect((await consentOf('ann')).analytics).toBe(true)
  })

  it('is slowed when one address floods, while a backend is not', async () => {
    const { gateway } = await world({ settings: { public_per_minute: 20 } })
    const as = await gateway.newKey('website', true)
    const batch = Array.from({ length: 100 }, () => page({ anonymousId: 'g-1' }))
    expect((await gateway.post('/v1/batch', { batch }, { as })).status).toBe(200)
    for (const options of [{ as }, { as: null }]) {
      const { status, headers, error } = await gateway.post('/v1/batch', { batch, writeKey: as }, options)
      expect([status, error.code, Number(headers.get('retry-after')) > 0]).toEqual([
        429,
        'rate_limited',
        true,
      ])
    }
    expect((await gateway.post('/v1/batch', { batch })).status).toBe(200)
  })
})

describe('a request', () => {
  it('loses only its malformed messages and undeclared names, which central then counts', async () => {
    const { gateway, eventsOf, consentOf, rejections } = await world()
    const products = [{ sku: 'a', price: 1 }, { sku: 'b' }]
    const properties = { cents: 5, products, note: 'personal', coupon: 'X', 'ann@example.org': 1 }
    const answer = await gateway.send([
      track('ann', { ...YES, properties }),
      null,
      track('ann', { properties: { cents: '5' } }),
      track('ann', { event: 'Cart Viewed' }),
      track('null'),
      track('ann', { timestamp: 'yesterday', ...saying({ Advertising: 'no', Functional: true }) }),
      track('ann', { properties: { cents: 1, note: 'x'.repeat(33_000) } }),
      track('ann', { type: 'shout' }),
      track('ann', { event: 'shop.order' }),
    ])
    expect(answer).toMatchObject({ status: 200, accepted: 2, refused: 7 })
    expect(answer.rejected.map(({ index, reason }) => `${index} ${reason}`)).toEqual([
      ...['1 malformed', '2 schema_violation', '3 unknown_event_type', '4 malformed'],
      ...['5 malformed', '6 too_large', '7 malformed'],
    ])
    expect((await eventsOf('ann')).map(({ fields }) => fields)).toEqual([
      { cents: 5, skus: ['a', 'b'] },
      { cents: 100 },
    ])
    expect((await consentOf('ann')).offers).toBe(false)
    expect((await rejections()).filter((line) => /undeclared|unknown/.test(line))).toEqual([
      'billing undeclared_field shop.order (other) 1',
      'billing undeclared_field shop.order coupon 1',
      'billing undeclared_field shop.order products[].price 1',
      'billing unknown_event_type Cart Viewed 1',
      'billing unknown_purpose Functional 1',
    ])
  })

  it('keeps the time of each message, in whatever order they come', async () => {
    const { federation, gateway, eventsOf, consentOf } = await world()
    const start = federation.now
    const ago = (hours) => instant(start - hours * HOUR)
    const at = (hours, more) => ({ messageId: `${hours}`, timestamp: ago(hours), ...more })
    await gateway.send([
      ...[5, 9, 1].map((hours) => track('ann', at(hours, YES))),
      track('ann', at(3, { ...YES, anonymousId: 'phone' })),
      ...[identify('bob', at(9, NO)), identify('bob', at(1, NO)), identify('bob', at(5, YES))],
    ])
    const times = Object.fromEntries((await eventsOf('ann')).map((each) => [each.event_id, each.emitted_at]))
    expect(times).toEqual({ 1: ago(1), 3: ago(3), 5: ago(5), 9: ago(9) })
    expect((await consentOf('bob')).analytics).toBe(false)
  })

  it('that lists lines loses only the one with a NaN, a repeated key or too deep a value', async () => {
    const { gateway, eventsOf } = await world()
    const line = (id) => JSON.stringify(order('ann', id), null, 1)
    const faulty = ['NaN', '1, "cents": 2', `${'['.repeat(20_000)}${']'.repeat(20_000)}`].map((cents) =>
      line('faulty').replace(/"cents": \d+/, `"cents": ${cents}`),
    )
    const list = (id) => `[${[JSON.stringify(grant('ann')), ...faulty, line(id)]}]`
    const answers = [
      await gateway.post('/v1/events', list('a"],{')),
      await gateway.post('/v1/events', `{"events": ${list('b')}, "writeKey": "${gateway.secret}"}`, {
        as: null,
      }),
    ]
    for (const { accepted, rejected } of answers)
      expect([accepted, rejected.map(({ index }) => index)]).toEqual([2, [1, 2, 3]])
    await gateway.drained()
    expect((await eventsOf('ann')).map(({ event_id }) => event_id)).toEqual(['a"],{', 'b'])
  })

  it("is refused if the batch's context, counted for each message, is past a limit", async () => {
    const { gateway } = await world({ settings: { public_per_minute: 1000 } })
    const post = async (keys, messages, options) => {
      const traits = Object.fromEntries(Array.from({ length: keys }, (_, index) => [`key${index}`, 0]))
      const body = { context: { traits }, batch: Array(messages).fill({ type: 'identify', userId: 'ann' }) }
      const { status, error } = await gateway.post('/v1/batch', body, options)
      return error?.code ?? status
    }
    expect([await post(4000, 1), await post(2000, 2500), await post(100, 2500)]).toEqual([
      'too_large',
      'too_large',
      200,
    ])
    const as = await gateway.newKey('website', true)
    expect([await post(2000, 100, { as }), await post(1, 1, { as })]).toEqual([200, 'rate_limited'])
  })

  it('is read as each of the clients writes it', async () => {
    const { federation, gateway, eventsOf } = await world()
    const { type: _, ...single } = track('ann', { ...YES, messageId: 'single' })
    const fast = (milliseconds) => instant(federation.now + HOUR - milliseconds)
    const android = {
      batch: [track('ann', { messageId: 'android', timestamp: fast(5 * MINUTE) })],
      sentAt: fast(0),
      writeKey: gateway.secret,
    }
    const python = JSON.stringify({ batch: [track(17, { messageId: 'python', anonymousId: null })], ...YES })
    const gzip = { 'content-encoding': 'gzip', 'content-type': 'text/plain' }
    const answers = [
      await gateway.post('/v1/t', `\uFEFF${JSON.stringify(single)}`),
      await gateway.post('/v1/b', gzipSync(JSON.stringify(android)), { as: null, headers: gzip }),
      await gateway.post('/v1/batch', python.replace('"cents"', '"ratio":NaN,"cents"')),
      await gateway.post('/v1/events', `${JSON.stringify(order('ann', 'line'))}\r\n{"broken\n`),
    ]
    expect(answers.map(({ accepted }) => accepted)).toEqual([1, 1, 1, 1])
    await gateway.drained()
    expect((await eventsOf('ann')).map(({ event_id, emitted_at }) => [event_id, emitted_at])).toEqual([
      ['single', instant(federation.now)],
      ['android', instant(federation.now - 5 * MINUTE)],
      ['line', instant(federation.now)],
    ])
    expect(await eventsOf('17')).toHaveLength(1)
  })

  it('is refused at once for a wrong or revoked key, a body past a limit, or one that is not JSON', async () => {
    const { federation, gateway } = await world()
    const revoked = await gateway.newKey('former')
    await gateway.admin('/api/write-keys/revoke', 'POST', { key: 'former' })
    const gzip = { headers: { 'content-encoding': 'gzip' } }
    const refusals = [
      await gateway.post('/v1/track', track('ann'), { as: 'wrong' }),
      await gateway.post('/v1/track', track('ann'), { as: null }),
      await gateway.post('/v1/track', track('ann', { writeKey: revoked }), { as: null }),
      await gateway.post('/v1/track', track('ann', { padding: 'x'.repeat(33_000) })),
      await gateway.post('/v1/batch', gzipSync(' '.repeat(50_000_000)), gzip),
      await gateway.post('/v1/batch', { batch: Array(2501).fill({}) }),
      await gateway.post('/v1/batch', '{"batch": [ann@example.org'),
      await gateway.post('/v1/batch', 'plain', gzip),
    ]
    expect(refusals.map(({ status, error }) => `${status} ${error.code}`)).toEqual([
      ...Array(3).fill('401 unauthorised'),
      ...Array(3).fill('400 too_large'),
      ...Array(2).fill('400 malformed'),
    ])
    for (const refusal of refusals)
      expect(refusal).toMatchObject({
        success: false,
        code: refusal.error.code,
        message: refusal.error.message,
      })
    expect(JSON.stringify(refusals)).not.toContain('ann@')
    expect(filesHolding(federation.dirOf('gateway'), gateway.secret)).toEqual([])
  })

  it('may hold more than a batch does', async () => {
    const { gateway, eventsOf } = await world()
    const batch = Array.from({ length: 2400 }, (_, index) =>
      track('ann', { messageId: index, ...(index === 0 && YES) }),
    )
    expect((await gateway.send(batch)).accepted).toBe(2400)
    expect((await eventsOf('ann')).map(({ event_id }) => Number(event_id))).toEqual([...batch.keys()])
  })
})

describe("the gateway's queue", () => {
  it('outlasts central, its own restart, a rollback and a new sealing key, and is encrypted meanwhile', async () => {
    const { federation, central, bundle, gateway } = await world()
    const newer = mappedBundle(
      edits(renaming('total', ['cents']), (shop) => {
        shop.events.order.fields.coupon = { type: 'string', pii: false }
      }),
    )
    await federation.publish(central, newer)
    await expect.poll(gateway.sequence).toBe(2)
    await expect.poll(gateway.problems).toEqual([])
    await central.stop()
    const message = track('planted-person', { ...YES, properties: { total: 7, coupon: 'SPRING' } })
    expect(await gateway.post('/v1/track', message)).toMatchObject({ accepted: 1, dropped: [] })
    await gateway.stop()
    expect(filesHolding(federation.dirOf('gateway'), 'planted-person')).toEqual([])

    federation.seeds = centralSeeds({ sealing: ['sealing', 'new sealing'] })
    const back = await federation.central()
    await federation.amend(back, {
      central: publicKeysOf(await keyringOf(federation.seeds), key('central').publicKey),
    })
    await federation.publish(back, bundle, { rollback: true, reason: 'a mistake' })
    await (await gatewayBeside(federation, back)).drained()
    const { eventsOf, rejections } = viewOf(back)
    expect(await eventsOf('planted-person')).toMatchObject([{ fields: { cents: 7 } }])
    expect(await rejections()).toContain('billing undeclared_field shop.order coupon 1')
  })

  it('waits through a halt, which only a no passes, and refuses when it is full', async () => {
    const { federation, central, bundle, gateway, eventsOf, consentOf } = await world({
      settings: { queue_mib: 1 },
    })
    await gateway.send([track('ann', YES), track('bob', YES)])
    await federation.publish(central, null)
    await expect.poll(gateway.sequence).toBe(2)
    federation.now += SECOND
    await gateway.post('/v1/batch', {
      batch: [track('bob', YES), identify('ann', saying({ analytics: false, ops: true }))],
    })
    await expect.poll(async () => (await consentOf('ann')).analytics).toBe(false)
    expect(await eventsOf('bob')).toHaveLength(1)

    const large = () => track('cat', { properties: { cents: 1, products: [{ sku: 'x'.repeat(30_000) }] } })
    const statuses = []
    for (let count = 0; count < 4; count++)
      statuses.push((await gateway.post('/v1/batch', { batch: Array.from({ length: 15 }, large) })).status)
    expect([statuses, gateway.problems()]).toEqual([
      [200, 200, 200, 429],
      expect.arrayContaining(['queue_full']),
    ])

    await federation.publish(central, bundle)
    await gateway.drained()
    expect([(await eventsOf('bob')).length, gateway.problems()]).toEqual([2, []])
  })

  it('sends the batches of an earlier run as they were, so that none applies twice', async () => {
    const { federation, central, gateway } = await world()
    await central.stop()
    await gateway.post('/v1/events', [order('ann', 'before-consent'), grant('ann'), order('ann', 'after')])
    // The edge's relay queue now holds the batch too, and delivers it by itself.
    await expect.poll(() => gateway.status().queue_depth).toBe(2)
    await gateway.stop()
    const back = await federation.central()
    const relayOnly = await federation.edgeBeside('gateway', back)
    await expect.poll(() => relayOnly.status().queue_depth).toBe(0)
    await relayOnly.stop()

    await (await gatewayBeside(federation, back)).send([track('ann', { messageId: 'new' })])
    const { eventsOf, rejections } = viewOf(back)
    expect((await eventsOf('ann')).map(({ event_id }) => event_id)).toEqual(['after', 'new'])
    expect(await rejections()).toEqual(['billing consent_missing shop.order 1'])
  })

  it('does not open without its key, and says what it lost under a wrong one', async () => {
    const { federation, central, gateway } = await world()
    await federation.publish(central, null)
    await expect.poll(gateway.sequence).toBe(2)
    await gateway.post('/v1/track', track('ann'))
    await gateway.stop()
    const file = join(federation.dirOf('gateway'), 'queue.key')
    rmSync(file)
    await expect(gatewayBeside(federation, central)).rejects.toThrow(/1 queued requests .* put it back/)
    writeFileSync(file, JSON.stringify({ version: 1, key: '0'.repeat(64) }))
    await expect.poll((await gatewayBeside(federation, central)).problems).toContain('queue_damaged')
    expect(readdirSync(federation.dirOf('gateway'))).toContain('lost-requests.ndjson')
  })
})

describe('a webhook', () => {
  const SECRET = `whsec_${btoa('a secret of more than 24 bytes')}`
  const edit = (shop) => {
    const fields = {
      cents: { type: 'u32', pii: false, required: true, from: 'amount_paid' },
      paid_at: { type: 'timestamp', pii: false, from: 'status_transitions.paid_at' },
    }
    const paid = { external_names: ['invoice.paid'], identity_from: 'metadata.user_id', fields }
    shop.events.paid = { ...shop.events.crash, ...paid }
    shop.events.crash.external_names = ['app.crashed']
  }
  const webhooks = {
    stripe: { format: 'stripe', secret: { env: 'WEBHOOK_SECRET' } },
    app: { format: 'standard', secret: { env: 'WEBHOOK_SECRET' } },
  }
  const open = () => {
    vi.stubEnv('WEBHOOK_SECRET', SECRET)
    return world({ edit, settings: { webhooks }, isLive: true })
  }

  it("that Stripe's library signed becomes an event, once", async () => {
    const { gateway, eventsOf } = await open()
    const created = Math.floor(Date.now() / SECOND)
    const object = {
      amount_paid: 1900,
      customer_email: 'ann@example.org',
      metadata: { user_id: 'ann' },
      status_transitions: { paid_at: created - 5 },
    }
    const payload = JSON.stringify({ id: 'evt_1', type: 'invoice.paid', created, data: { object } }, null, 2)
    const deliver = async (signing, body = payload) => {
      const signature = Stripe.webhooks.generateTestHeaderString({ payload, secret: SECRET, ...signing })
      const headers = { 'stripe-signature': signature, 'content-type': 'application/json' }
      return (await gateway.post('/v1/webhooks/stripe', body, { as: null, headers })).status
    }
    const forged = [
      await deliver({ secret: 'whsec_other' }),
      await deliver({ timestamp: created - 600 }),
      await deliver({}, payload.replace('1900', '1')),
    ]
    expect([forged, await deliver(), await deliver()]).toEqual([[401, 401, 401], 200, 200])
    await gateway.drained()
    const [event, ...more] = await eventsOf('ann')
    expect([event, more]).toMatchObject([{ event_id: 'evt_1', emitted_at: instant(created * SECOND) }, []])
    expect([event.fields.cents, Date.parse(event.fields.paid_at)]).toEqual([1900, (created - 5) * SECOND])
  })

  it('in the Standard Webhooks format does too, and one of another type is only counted', async () => {
    const { gateway, eventsOf, rejections } = await open()
    const deliver = async (type, secret = SECRET) => {
      const [now, body] = [
        new Date(),
        JSON.stringify({ type, timestamp: new Date(), data: { user_id: 'ann' } }),
      ]
      const headers = {
        'webhook-id': 'msg_1',
        'webhook-timestamp': `${Math.floor(now / SECOND)}`,
        'webhook-signature': new Webhook(secret).sign('msg_1', now, body),
      }
      return (await gateway.post('/v1/webhooks/app', body, { as: null, headers })).status
    }
    const statuses = []
    for (const args of [
      ['app.crashed'],
      ['app.crashed'],
      ['app.opened'],
      ['app.crashed', btoa('another secret')],
    ])
      statuses.push(await deliver(...args))
    await gateway.drained()
    expect(statuses).toEqual([200, 200, 200, 401])
    expect(await eventsOf('ann')).toMatchObject([{ event_id: 'msg_1', event_type: 'shop.crash' }])
    expect(await rejections()).toEqual(['billing unknown_event_type app.opened 1'])
  })
})
