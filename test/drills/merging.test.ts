import { join } from 'node:path'
import { describe, expect, it, vi } from 'vitest'
import { DuplicateKeys, unhashedKeys } from '../../central/events/features/duplicate-keys.ts'
import { IdentityService } from '../../central/people/identity/service.ts'
import { MOVED_AS_THEY_ARE } from '../../central/people/merging/merge.ts'
import { personalTables } from '../../central/people/subjects/subjects.ts'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import { PLAIN } from '../support/aggregates.ts'
import { grant, metric, order, rule } from '../support/bundles.ts'
import { clientsOf, ordersOf } from '../support/clients.ts'
import { dataOut } from '../support/data-out.ts'
import { Caller, Device } from '../support/devices.ts'
import { experiment, seeded } from '../support/experiments.ts'
import { TOKEN } from '../support/federation.ts'
import { guest, joining, peopleAt, peopleBundle } from '../support/people.ts'
import { DATABASES } from '../support/postgres.ts'
import { filesHolding } from '../support/processes.ts'
import { genesis, key } from '../support/records.ts'
import { started } from '../support/retention.ts'
import { scratch } from '../support/scratch.ts'

const G = guest('g')
const refusal = (identity, purpose, extra) => ({ identity, consent: { [purpose]: false }, ...extra })
const address = (identity, email, extra) => ({ identity, contact: { email }, ...extra })
const totals = (orders, spend) => ({ 'orders@v1': orders, 'spend@v1': spend })

describe.for(DATABASES)('merging, on $name', ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('joins a guest to an account in the order of the items, and a second sending changes nothing', async () => {
    const bundle = peopleBundle((shop) => shop.rules.push(rule('R4', 'subject.features.orders@v1 == 4')))
    const { federation, central, post, held, idsOf, later } = await peopleAt(urls, { bundle })
    const file = [
      ...[grant(G), order(G, 'a', 1), order(G, 'both', 2), address(G, 'guest@mail.example')],
      ...[grant('g'), order('g', 'of the account called g')],
      ...[grant('ann'), order('ann', 'both', 2), order('ann', 'a', 4), address('ann', 'ann@mail.example')],
      ...[joining(G, 'ann'), order('ann', 'b', 8), joining(G, 'ann'), joining(G, 'bob'), order(G, 'c', 16)],
    ]
    expect((await post(...file)).slice(10)).toEqual([
      'applied',
      'accepted',
      'duplicate',
      'already_merged',
      'accepted',
    ])
    const ann = await held('ann')
    expect(ann).toMatchObject({
      identity: 'ann',
      features: totals(5, 31),
      contacts: { email: { address: 'ann@mail.example' } },
      merged: [{ identity: G, consent_history: [{ change: 'grant' }, { change: 'grant' }] }],
    })
    expect(await idsOf('ann')).toEqual(['a', expect.stringMatching(/^a~merged-\d+$/), 'b', 'both', 'c'])
    expect(ann.decisions.map(({ rule_id }) => rule_id).sort()).toEqual(['R1', 'R1', 'R4'])
    expect({ ...(await held(G)), receipts_missing: [] }).toEqual({ ...ann, receipts_missing: [] })
    expect(await idsOf('g')).toEqual(['of the account called g'])

    later()
    expect(await post(...file)).not.toContain('accepted')
    expect(await post(order('ann', 'c', 16), order(G, 'b', 8))).toEqual(['duplicate', 'duplicate'])
    expect(await held('ann')).toMatchObject({ features: ann.features, contacts: ann.contacts })
    expect(await central.admin('/api/decisions/replay')).toMatchObject({ identical: 3, different: 0 })
    expect(await central.decisions()).toHaveLength(3)

    // Each table that holds people's rows needs a decision on what a merge does with them.
    const tables = await federation.inDatabase(personalTables, 'central', true)
    const combined = [
      ...['events', 'event_keys', 'unhashed_keys', 'features', 'remainders', 'distinct_values', 'merges'],
      ...['outbox', 'action_keys', 'action_history', 'experiment_units', 'experiment_exposures'],
      ...['consent_changes', 'tenants', 'referral_progress', 'cohort_members', 'backlogs'],
    ]
    expect(tables.map((each) => each.name).sort()).toEqual([...MOVED_AS_THEY_ARE, ...combined].sort())
  })

  test('passes on refusals and no grant, and deletes nothing for them', async () => {
    const { federation, post, held, idsOf, later, run } = await peopleAt(urls)
    const cursor = join(scratch(), 'cursor')
    const exported = async () =>
      (await run('export', 'events', '--cursor-file', cursor)).lines.flatMap(({ event_id }) => event_id ?? [])
    const purposesOf = async (identity) => (await held(identity)).consent.purposes
    const [one, two, three] = ['1', '2', '3'].map(guest)

    await post(grant(one), order(one, 'a'), joining(one, 'ann'))
    expect(await held('ann')).toMatchObject({ features: totals(null, null), events: [{ event_id: 'a' }] })
    const changed_at = later()
    expect(
      await post(
        grant(one, { changed_at }),
        address(one, 'other@mail.example', { changed_at }),
        { identity: one, profile: { city: 'Oslo' }, changed_at },
        order(one, 'b'),
        { identity: one, event_type: 'shop.crash', event_id: 'x', tenant: 'theirs' },
      ),
    ).toEqual(['outdated', 'outdated', 'outdated', 'consent_missing', 'accepted'])
    expect(await federation.rows('tenants')).toEqual([])

    expect(await exported()).toEqual(['x'])

    // These were on their way. The guest had consented, and the account does by now.
    await post(grant('ann', { changed_at: later() }))
    expect(await exported()).toContain('a')
    const early = { emitted_at: changed_at }
    expect(await post(order(one, 'b', 100, early), order('ann', 'c', 100, early))).toEqual([
      'accepted',
      'consent_missing',
    ])
    expect((await held('ann')).features).toEqual(totals(2, 200))

    const no = refusal(two, 'analytics', { changed_at: later() })
    expect(await post(no, joining(two, 'ann'), order('ann', 'd'))).toEqual([
      'applied',
      'applied',
      'consent_missing',
    ])
    expect([(await held('ann')).features, await idsOf('ann')]).toEqual([totals(null, null), ['a', 'b', 'x']])
    await post(grant('ann', { changed_at: later() }), no)
    expect((await held('ann')).features).toEqual(totals(2, 200))

    // The account's later grant stands against a refusal, and so it does against one that nobody vouches for.
    await post(refusal(three, 'offers', { changed_at }), joining(three, 'ann'))
    await post(refusal(one, 'analytics', { changed_at: later(), guest_only: true }))
    expect(await purposesOf('ann')).toEqual({ analytics: true, offers: true, ops: true })

    const late = refusal(one, 'analytics', { change_id: 'late' })
    expect(await post(order('ann', 'e'), late, order('ann', 'f'))).toEqual([
      'accepted',
      'applied',
      'consent_missing',
    ])
    await post(grant('ann', { changed_at: later() }))
    later()
    await post(late)
    expect((await held('ann')).features).toEqual(totals(3, 300))
    await post(refusal('ann', 'analytics'))
    expect(await idsOf(one)).toEqual(['x'])
  })

  test("follows chains through a rotation, and lets an account's former id speak from the merge on", async () => {
    const { federation, central, post, held, idsOf, later, ask } = await peopleAt(urls)
    const before = later()
    const old = refusal('a', 'offers', { change_id: 'old' })
    await post(old, ...[G, 'a', 'b', 'c'].flatMap((id, at) => [grant(id), order(id, `${at}`, 10 ** at)]))
    later()
    expect(
      await post(
        ...[joining(G, 'a'), joining('a', 'b'), { identity: 'c', merge: { previous_id: 'b' } }],
        ...[
          joining('c', 'a'),
          joining('a', 'd'),
          joining('d', G),
          { identity: 'a', merge: { previous_id: 'new' } },
        ],
      ),
    ).toEqual([
      'applied',
      'applied',
      'applied',
      'duplicate',
      'already_merged',
      'merge_not_allowed',
      'applied',
    ])
    const { subject_id, merged } = await held(G)
    expect(merged.map(({ identity }) => identity)).toEqual(
      expect.arrayContaining([G, 'a', 'b', guest('new')]),
    )

    await federation.rotateSalt(central)
    await expect.poll(async () => (await held('c')).subject_id).not.toBe(subject_id)
    await expect
      .poll(async () => (await held('c')).merged.every((id) => id.pseudonyms.length === 2))
      .toBe(true)
    expect(await post(order(G, '0', 1), order(guest('new'), '4', 10_000))).toEqual(['duplicate', 'accepted'])
    expect(await held('a')).toMatchObject({
      ...(await held('c')),
      identity: 'c',
      features: totals(5, 11_111),
    })

    const changed_at = later()
    expect(
      await post(
        ...[
          address('a', 'old@mail.example', { changed_at: before }),
          address('b', 'new@mail.example', { changed_at }),
        ],
        ...[grant('a', { changed_at }), old],
      ),
    ).toEqual(['outdated', 'applied', 'applied', 'applied'])
    expect(await held('c')).toMatchObject({
      contacts: { email: { address: 'new@mail.example' } },
      consent: { purposes: { offers: true } },
    })
    await post(refusal('a', 'analytics'))
    expect(await idsOf('c')).toEqual([])

    await ask('subjects/erase', { identity: 'a' })
    for (const id of [G, 'a', 'b', 'c']) expect((await held(id)).error.code).toBe('not_found')
  })

  test('erases all ids by any of them, and merges an erased id with nobody', async () => {
    const { federation, dir, post, held, run, later, central } = await peopleAt(urls, {
      central: { journal_dir: undefined },
    })
    const file = [grant(G), order(G, 'planted-order'), grant('ann'), order('ann', 'b'), joining(G, 'ann')]
    await post(...file, refusal(G, 'offers'), grant('bob'))
    const { subject_id, merged } = await held('ann')
    expect((await run('subject', 'erase', 'g', '--anonymous', '--yes')).json.found).toBe(true)
    expect((await central.admin('/api/subjects/erasures')).erasures).toHaveLength(1)

    expect(await post(...file, joining(G, 'bob'), joining('bob', 'ann'))).toEqual(Array(7).fill('erased'))
    expect((await run('subject', 'merge', 'g', 'bob', '--yes')).stderr).toMatch(/erased merges with nobody/)
    const [{ key: bob }] = (await federation.rows('subjects')).filter(({ consent }) => consent)
    for (const { name: table } of await federation.inDatabase(personalTables, 'central', true))
      expect(
        (await federation.rows(table)).filter(({ subject }) => subject !== bob),
        table,
      ).toEqual([])
    expect(filesHolding(dir, 'planted-order')).toEqual([])
    for (const id of [subject_id, merged[0].pseudonyms[0].subject_id])
      expect(filesHolding(dir, id).filter((file) => file.includes('.ndjson'))).toEqual([])

    const changed_at = later()
    await post(grant(G, { changed_at }), grant('ann', { changed_at }), order(G, 'c'))
    expect(await post(joining(G, 'ann'))).toEqual(['erased'])
    expect(await held('ann')).toMatchObject({ events: [], merged: [] })
    expect(await post(joining(G, 'ann', { changed_at }))).toEqual(['applied'])
  })

  test('keeps every total exact, and every duplicate known, when both have expired events', async () => {
    const shapes = Object.keys(PLAIN).flatMap((kind) => [7, Infinity].map((days) => ({ kind, days })))
    const bundle = peopleBundle((shop) => {
      shop.events.order.retention_days = 20
      shop.rules = []
      const source = { event: 'shop.order', field: 'cents' }
      shop.metrics = Object.fromEntries(
        shapes.map(({ kind, days }) => [
          `${kind}_${days}`,
          metric({
            aggregation: `${kind}()`,
            sources: [{ ...source, field: kind === 'count' ? undefined : 'cents' }],
            window: days < Infinity ? `rolling_${days}d` : undefined,
          }),
        ]),
      )
      shop.dimensions = Object.fromEntries(
        ['first', 'latest'].map((keep) => [keep, { type: 'u64', keep, sources: [source] }]),
      )
    })
    const { federation, central, pass, exported } = await started(await urls(), bundle)
    const post = async (items) => (await federation.post(central, items)).outcomes
    const [random, sent] = [seeded(5), []]
    const itemOf = ({ who, id, cents, time }) => order(who, id, cents, { emitted_at: instant(time) })
    const send = async (ids) => {
      const fresh = Array.from({ length: 24 }, (_, at) => ({
        ...{ who: ids[at % ids.length], id: `${sent.length + at}`, cents: 1 + Math.floor(random() * 12) },
        time: federation.now - Math.floor(random() * 40 * 24) * HOUR - sent.length - at,
      }))
      sent.push(...fresh)
      expect(await post(fresh.map(itemOf))).toEqual(fresh.map(() => 'accepted'))
    }
    const check = async () => {
      const within = (days) =>
        sent.filter(({ time }) => time > federation.now - days * DAY).map(({ cents }) => cents)
      const inOrder = sent.toSorted((a, b) => a.time - b.time)
      const { features, dimensions } = await exported()
      for (const { kind, days } of shapes) {
        const plain = PLAIN[kind](within(days))
        expect(features[`${kind}_${days}@v1`]).toEqual(plain === null ? null : expect.closeTo(plain, 6))
      }
      expect(dimensions).toEqual({ first: inOrder[0].cents, latest: inOrder.at(-1).cents })
      const again = sent.flatMap((each) => [itemOf(each), itemOf({ ...each, who: 'ann' })])
      expect(new Set(await post(again))).toEqual(new Set(['duplicate']))
    }
    const everyone = [G, 'old', 'ann']
    await post(everyone.map((each) => grant(each)))
    await send(everyone)
    await pass(9)
    await send(everyone)
    expect(await post([joining(G, 'old'), joining('old', 'ann')])).toEqual(['applied', 'applied'])
    await check()
    await send(everyone)
    await pass(12)
    await check()

    // An inherited refusal does not let retention delete what remains of the expired events.
    await pass(21)
    await post([refusal(G, 'analytics')])
    await pass(1)
    await post([grant('ann', { changed_at: instant(federation.now) })])
    const { features } = await exported()
    expect(features['sum_Infinity@v1']).toBe(PLAIN.sum(sent.map(({ cents }) => cents)))
  })

  test('keeps limits and idempotency keys, and withdraws a waiting action that the person has had', async () => {
    const bundle = peopleBundle((shop) => {
      const { banner } = shop.actions
      shop.actions.once = { ...banner, idempotency_key: '{subject_id}:{banner_id}' }
      shop.actions.rare = { ...banner, rate_limit: { per_subject: { count: 2, window: '7d' } } }
      shop.rules = []
    })
    const { federation, central, post, ask } = await peopleAt(urls, { bundle })
    const issue = async (action, identity, banner_id) => {
      federation.now++
      return ask('actions/issue', { action, identity, params: { banner_id }, reason: 'test' })
    }
    await post(grant(G), grant('ann'))
    const repeated = await issue('once', G, 'welcome')
    await issue('once', G, 'of the guest')
    await issue('once', 'ann', 'welcome')
    await issue('rare', 'ann', 'first')
    await issue('rare', G, 'second')
    const third = await issue('rare', G, 'third')
    await post(joining(G, 'ann'))

    expect((await issue('once', 'ann', 'of the guest')).error).toBeDefined()
    expect((await issue('rare', 'ann', 'fourth')).error).toBeDefined()
    const phone = await Device.of(federation, central, 'ann', { consents: false })
    const { actions } = await phone.ask('pending', {})
    expect(actions).toHaveLength(4)
    for (const { decision_id } of [repeated, third]) {
      const acks = async () => (await central.admin(`/api/actions/status?decision_id=${decision_id}`)).acks
      await expect.poll(acks).toMatchObject([{ status: 'withdrawn', reason: 'merged' }])
    }
  })

  test("keeps the earlier of two exposures, and an account's referrals", async () => {
    const event = { purpose: 'analytics', allowed_sources: ['central'], retention_days: 90 }
    const bundle = peopleBundle((shop) => {
      shop.purposes.experiments = shop.purposes.offers
      shop.metrics.refunds = metric({ sources: [{ event: 'shop.refund' }] })
      shop.rules = [rule('OFFER', 'event.cents >= 1000')]
      shop.documents.push({ experiment: experiment() })
      const fields = { referral_number: { type: 'u32', pii: false, required: true } }
      shop.app = { referral_succeeded: { ...event, fields }, referral_code_used: event }
    })
    const { federation, central, post, held, later } = await peopleAt(urls, { bundle })
    const agree = (identity) => ({ identity, consent: { analytics: true, offers: true, experiments: true } })
    await post(...['old', 'ann', 'bob', 'cat', 'dan', 'eve'].map(agree))
    await post(order('old', 'a', 1000))
    const [first] = await federation.rows('experiment_exposures')
    later()
    await post(order('ann', 'b', 1000))

    const call = (identity, ...args) => new Caller(federation, central, 'billing', identity).ask(...args)
    const codeOf = async (identity) => (await call(identity, 'referral_code', {})).code
    const [olds, anns, eves] = [await codeOf('old'), await codeOf('ann'), await codeOf('eve')]
    await call('bob', 'referral_use', { code: olds })
    await call('cat', 'referral_use', { code: anns })
    await call('old', 'referral_use', { code: eves })
    await post(joining('old', 'ann'))

    await expect(call('ann', 'referral_use', { code: olds })).rejects.toThrow(/self_referral|own code/)
    await expect(call('ann', 'referral_use', { code: await codeOf('dan') })).rejects.toThrow(
      /already_referred|before/,
    )
    await call('dan', 'referral_use', { code: olds })
    const ann = await held('ann')
    expect(ann.referrals.referred).toBe(3)
    const rewards = ann.events.filter(({ event_type }) => event_type === 'app.referral_succeeded')
    expect(rewards.map(({ fields }) => fields.referral_number).sort()).toEqual([1, 1, 3])
    const { subject: _, ...kept } = first ?? {}
    expect(ann.other.experiment_exposures).toMatchObject([kept])
  })

  test('is not undone by a restore, and neither are the refusals and erasures around it', async () => {
    const world = await peopleAt(urls)
    const { post, held, idsOf, later, ask } = world
    const people = ['ann', 'bob', 'cat', 'dan', 'eve']
    const both = people.flatMap((each) => [each, guest(each)])
    await post(...both.flatMap((id, at) => [grant(id), order(id, `${at}`)]), joining(guest('eve'), 'eve'))
    const backup = await world.backUp()
    later()
    await post(refusal(guest('ann'), 'analytics'), refusal('bob', 'analytics'))
    await post(...people.map((each) => joining(guest(each), each)), joining(guest('unseen'), 'new'))
    await post(refusal('cat', 'analytics'), refusal(guest('eve'), 'analytics'))
    await ask('subjects/erase', { identity: guest('dan') })

    expect(await world.restore(backup)).toMatchObject({ revocations_replayed: 3 })
    const left = { ann: ['0'], bob: ['3'], cat: [], eve: ['8', '9'] }
    for (const [who, ids] of Object.entries(left)) {
      expect(await idsOf(guest(who)), who).toEqual(ids)
      expect(await held(guest(who))).toMatchObject({
        identity: who,
        consent: { purposes: { analytics: false } },
      })
    }
    expect(await post(grant('dan'), grant(guest('dan')), joining(guest('unseen'), 'ann'))).toEqual([
      'erased',
      'erased',
      'already_merged',
    ])
  })

  test('is finished after a restart if identity mapping was away, and is whole if the commit failed', async () => {
    const world = await peopleAt(urls)
    const { federation, post, held, ask } = world
    await post(
      grant('old'),
      order('old', 'a'),
      address('old', 'old@mail.example'),
      grant('ann'),
      grant('bob'),
    )
    const { handle } = IdentityService.prototype
    const calls = { failing: 'setContacts', seen: [] }
    vi.spyOn(IdentityService.prototype, 'handle').mockImplementation(function (call, ...rest) {
      calls.seen.push(call.operation)
      if (call.operation === calls.failing) return Promise.reject(new Error('identity mapping is away'))
      return handle.call(this, call, ...rest)
    })
    const failed = await federation.post(world.central, [
      joining('old', 'bob'),
      address('bob', 'bob@mail.example'),
    ])
    expect(failed.code).toBe(503)
    expect(await held('old')).toMatchObject({
      identity: 'old',
      contacts: { email: { address: 'old@mail.example' } },
    })

    calls.failing = 'absorb'
    const backup = await world.backUp()
    expect(await ask('subjects/merge', { from: 'old', into: 'ann' })).toMatchObject({ merged: true })
    await expect.poll(() => calls.seen).toContain('absorb')
    expect(await held('old')).toMatchObject({ identity: 'ann', features: totals(1, 100) })
    await world.central.stop()
    calls.failing = undefined
    world.central = await federation.central(world.settings)
    await expect.poll(() => federation.rows('merges')).toMatchObject([{ is_settled: 1 }])

    federation.now++
    await world.restore(backup)
    expect([(await held('old')).identity, (await held('bob')).merged]).toEqual(['ann', []])
  })
})

const [{ urls: sqlite }, postgres] = DATABASES

it.skipIf(postgres.isMissing)('a merge loses and doubles nothing while another replica ingests', async () => {
  const { federation, central, settings, post, held } = await peopleAt(postgres.urls)
  const peer_keys = ['central', 'second'].map((each) => key(each).publicKey)
  await federation.amend(central, { central: { ...federation.first.central, peer_keys } })
  const second = await federation.central({ name: 'second', peers: [central], central: settings.central })
  await expect.poll(() => [second.sequence(), second.problems()]).toEqual([1, []])
  const until = async (node, items) => {
    for (let attempt = 0; attempt < 50; attempt++) {
      const { outcomes } = await federation.post(node, items)
      if (outcomes) return outcomes
    }
  }
  const people = Array.from({ length: 12 }, (_, at) => `person-${at}`)
  const ids = people.flatMap((each) => [each, guest(each)])
  await post(...ids.map((id) => grant(id)))
  const round = (node, n) =>
    until(
      node,
      ids.map((id, at) => order(id, `${n}-${at}`, 1)),
    )
  await Promise.all([round(central, 'warm'), round(second, 'warm')])
  const sending = async (node) => {
    for (let n = 0; n < 8; n++) await round(node, n)
  }
  const merging = async () => {
    for (const each of people) await until(central, [joining(guest(each), each)])
  }
  await Promise.all([sending(second), sending(central), merging()])
  for (const each of people) expect((await held(guest(each))).features).toEqual(totals(18, 18))
})

it('merges the subjects of a dry run with the real ones, and merges nobody from there', async () => {
  const channel = 'pulse/staging'
  const { channels } = genesis()
  const registry = { channels: { ...channels, [channel]: channels['pulse/main'] } }
  const { federation, central, post, held } = await peopleAt(sqlite, { registry })
  await federation.publish(central, peopleBundle(), { channel })
  const dry = async (...items) => (await federation.post(central, items, { channel })).outcomes
  await post(grant(G), grant('ann'))
  expect(await dry(order(G, 'a'), joining(G, 'bob'))).toEqual(['accepted', 'applied'])
  expect(await held(G)).toMatchObject({ identity: G, merged: [] })
  await post(joining(G, 'ann'))
  expect(await dry(order('ann', 'a'), order(G, 'b'))).toEqual(['duplicate', 'accepted'])
  expect(await held('ann')).toMatchObject({ events: [], dry_runs: { [channel]: { events: { length: 2 } } } })
})

it("counts a guest's delivered actions against their waiting ones, and does not pay again under another key", async () => {
  const bundle = peopleBundle((shop) => {
    const sent = { ...shop.actions.banner, target: 'external_provider' }
    shop.actions.rare = { ...sent, rate_limit: { per_subject: { count: 2, window: '7d' } } }
    shop.actions.pay = {
      ...sent,
      side_effect: 'billing_state_change',
      idempotency_key: '{subject_id}:{banner_id}',
    }
    shop.rules = []
  })
  const target = { cohorts: undefined, identity: false, actions: ['rare', 'pay'] }
  const { federation, central, crm, post } = await dataOut({ bundle, target })
  const issue = async (action, identity, status) => {
    const answered = Promise.withResolvers()
    crm.answer = () => answered.resolve() ?? status
    const body = { action, identity, params: { banner_id: `${federation.now++}` }, reason: 'test' }
    const { decision_id, error } = await central.admin('/api/actions/issue', 'POST', body)
    expect(error).toBeUndefined()
    await answered.promise
    await expect.poll(async () => (await federation.rows('outbox')).some(({ claim }) => claim)).toBe(false)
    return decision_id
  }
  await post(grant(G), grant('ann'))
  await issue('rare', 'ann', 204)
  await issue('rare', G, 204)
  const third = await issue('rare', G, 503)
  const payment = await issue('pay', G, 503)
  await post(joining(G, 'ann'))
  const status = () => central.admin(`/api/actions/status?decision_id=${third}`)
  await expect.poll(status).toMatchObject({ acks: [{ status: 'withdrawn', reason: 'merged' }] })
  expect((await central.admin('/api/actions')).actions).toMatchObject([
    { decision_id: payment, state: 'dead', last_error: 'merged_after_attempt' },
  ])
})

it('simulates no rule on the events of an inherited refusal', async () => {
  const bundle = peopleBundle()
  const { central, post } = await peopleAt(sqlite, { bundle })
  const artifacts = Array.from(bundle.artifacts.values(), (bytes) => Buffer.from(bytes).toString())
  const simulated = async () => {
    const response = await fetch(`${central.adminUrl}/api/rules/simulate`, {
      method: 'POST',
      headers: { authorization: `Bearer ${TOKEN}`, 'content-type': 'application/json' },
      body: JSON.stringify({ bundle: bundle.id, artifacts, limit: 0 }),
    })
    return JSON.parse((await response.text()).trim().split('\n').at(-1)).rules.R1?.current ?? 0
  }
  await post(grant('ann'), order('ann', 'a'), order('ann', 'b'))
  expect(await simulated()).toBe(1)
  await post(refusal(G, 'analytics'), joining(G, 'ann'))
  expect(await simulated()).toBe(0)
})

it("repeats identity mapping's part of a merge after a restore, since its backup may be the older", async () => {
  const world = await peopleAt(sqlite)
  const { handle } = IdentityService.prototype
  const absorbedBy = []
  vi.spyOn(IdentityService.prototype, 'handle').mockImplementation(function (call, ...rest) {
    if (call.operation === 'absorb') absorbedBy.push(call.caller)
    return handle.call(this, call, ...rest)
  })
  await world.post(grant('old'), grant('ann'), joining('old', 'ann'))
  await expect.poll(() => world.federation.rows('merges')).toMatchObject([{ is_settled: 1 }])
  await world.restore(await world.backUp())
  expect(absorbedBy).toEqual(['ingest', 'recovery'])
})

it('lets only a backend merge accounts, and no device merge anybody', async () => {
  const { federation, central, post } = await peopleAt(sqlite)
  const sender = { name: 'importer', key: key('importer').publicKey, source: 'billing' }
  await federation.amend(central, { services: [...federation.first.services, sender] })
  await post(grant('victim'))
  const items = [
    joining('victim', 'ann'),
    { identity: 'ann', merge: { previous_id: 'victim' } },
    joining(G, 'ann'),
  ]
  const { outcomes } = await federation.post(central, items, { as: 'importer' })
  expect(outcomes).toEqual(['merge_not_allowed', 'merge_not_allowed', 'applied'])
  const phone = await Device.of(federation, central, 'ann')
  expect(await phone.send([{ merge: { from: 'victim' } }])).toMatchObject({
    results: [{ reason: 'source_not_allowed' }],
  })
  expect(() => phone.tokenFor(G)).toThrow(/identity/)
})

it('merges from the SDK and by command, and a device of the merged account carries on', async () => {
  const bundle = peopleBundle((shop) => shop.events.order.allowed_sources.push('client'))
  const { federation, central, run, held } = await peopleAt(sqlite, { bundle, isLive: true })
  const { service, member } = clientsOf(federation, central)
  const backend = service()
  for (const id of [G, guest('h'), 'ann']) await backend.setConsent(id, { analytics: true })
  backend.emit(G, 'shop.order', { cents: 1 })
  backend.emit(guest('h'), 'shop.order', { cents: 2 })
  await backend.merge(G, 'ann')
  await backend.flush()
  expect([await ordersOf(backend, 'ann'), backend.drops]).toEqual([[1], []])

  const phone = await member('old')
  phone.emit('shop.order', { cents: 4 })
  await phone.flush()
  const merge = (...args) => run('subject', 'merge', ...args, '--yes')
  const { subject_id } = await held('ann')
  expect((await merge('old', 'ann')).json).toEqual({ subject_id, merged: true })
  expect((await merge('h', 'old')).json).toEqual({ subject_id, merged: true })
  expect((await merge('old', 'ann')).json).toEqual({ subject_id, merged: false })
  expect(await merge('ann', 'misspelt')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/check its spelling/),
  })
  phone.emit('shop.order', { cents: 8 })
  await phone.flush()
  expect([await ordersOf(phone), phone.drops]).toEqual([[1, 4, 2, 8], []])
  const records = (await federation.rows('audit_records')).map(({ body }) => JSON.parse(body))
  expect(records.filter(({ kind }) => kind === 'data.merged')).toHaveLength(2)
})

it("goes on taking an account's events after a merge brings it a key that an upgrade has yet to hash", async () => {
  const world = await peopleAt(sqlite)
  const { federation, post } = world
  await post(grant(G), order(G, 'kept'))
  const [{ key: subject }] = await federation.rows('subjects')
  await post(grant('ann'), order('ann', 'same'))
  const restart = async (meanwhile) => {
    await world.central.stop()
    await meanwhile?.()
    world.central = await federation.central(world.settings)
  }
  const hashing = vi.spyOn(DuplicateKeys.prototype, 'hashPage').mockResolvedValue(false)
  const row = { subject, source: 'billing', event_id: 'same' }
  await restart(() => federation.inDatabase((tx) => tx.insert(unhashedKeys, [row])))
  await expect.poll(() => post(joining(G, 'ann'))).toEqual(['applied'])
  await restart(() => hashing.mockRestore())
  await expect.poll(() => federation.rows('unhashed_keys')).toEqual([])
  const more = Array.from({ length: 16 }, (_, index) => order('ann', `${index}`))
  expect(await post(...more)).toEqual(more.map(() => 'accepted'))
})
