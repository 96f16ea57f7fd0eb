import { describe, expect, it } from 'vitest'
import { HOUR, instant } from '../../protocols/time.ts'
import { grant, metric, order, rule, shopBundle, shopFiles } from '../support/bundles.ts'
import { desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { launch } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'

const twoRules = (shop) => {
  const once = { priority: 9, forbidden_when: 'rate_limit_hit("BIG", subject, "30d")' }
  shop.rules.push(rule('BIG', 'event.cents >= 1000', once))
}

async function authoring(urls) {
  const { federation, central } = await Federation.withCentral({ bundle: shopBundle(twoRules), urls })
  const { run, env } = desk(federation, central)
  const send = (...items) => {
    federation.now++
    return federation.post(central, items)
  }
  return {
    federation,
    central,
    env,
    send,
    run: (line, ...rest) => run(`${line} --url ${central.adminUrl}`, ...rest),
  }
}

describe.for(DATABASES)("an author's tools on $name", ({ isMissing, urls }) => {
  const test = it.skipIf(isMissing)

  test('a paused rule makes way at once, stays paused over a restart, and all of it is counted and audited', async () => {
    const { federation, central, run, send } = await authoring(await urls())
    const twoOrders = (name) => [grant(name), order(name, 'a'), order(name, 'b', 5000)]
    expect((await run('rule pause BIGG --reason slip')).stderr).toContain('did you mean "BIG"')
    await send(...twoOrders('ann'))
    await run('rule pause BIG --reason misfire')
    await central.stop()

    const restarted = await federation.central()
    await federation.post(restarted, twoOrders('bob'))
    const again = (line) => desk(federation, restarted).run(`${line} --url ${restarted.adminUrl}`)
    expect((await again('rule stats')).lines).toMatchObject([
      { rule_id: 'BIG', matched: 2, issued: 1, suppressed: { paused: 1 }, paused: { reason: 'misfire' } },
      { rule_id: 'R1', matched: 2, issued: 1, suppressed: { outranked: 1 }, paused: null },
    ])
    expect((await again('rule why BIG --identity bob')).json.outcome).toBe('paused')
    expect([(await again('rule resume BIG')).code, (await again('rule resume BIG')).code]).toEqual([0, 1])
    await federation.post(restarted, twoOrders('cat'))
    const bodies = (await federation.rows('audit_records'))
      .sort((a, b) => a.position - b.position)
      .map(({ body }) => JSON.parse(body))
    expect(bodies.slice(2).map(({ kind }) => kind)).toEqual([
      'decision',
      'rule_paused',
      'decision',
      'admin_action',
      'rule_resumed',
      'decision',
    ])
  })

  test('a simulation shows which decisions a draft would change, and changes nothing', async () => {
    const { federation, run, send } = await authoring(await urls())
    for (const name of ['ann', 'bob'])
      await send(grant(name), order(name, 'a', 600), order(name, 'b', 700), order(name, 'c', 2000))
    await send({ identity: 'cat', consent: { analytics: true } }, order('cat', 'a', 5000))
    await send(grant('cat'))
    const dump = async () => {
      const all = []
      for (const name of ['decisions', 'features', 'outbox', 'audit_records', 'rule_counters'])
        all.push(await federation.rows(name))
      return all
    }
    const before = await dump()

    const same = await run('rule simulate', scratch(shopFiles(twoRules)))
    expect(same.lines).toEqual([
      {
        kind: 'summary',
        subjects: 3,
        events: 7,
        different: 0,
        subjects_affected: 0,
        rules: { BIG: { current: 2, draft: 2 }, R1: { current: 2, draft: 2 } },
      },
    ])
    const draft = shopFiles((shop) => {
      twoRules(shop)
      shop.metrics.dear = metric({ sources: [{ event: 'shop.order', filter: 'event.cents > 500' }] })
      shop.rules[1].applies_when = 'subject.features.dear@v1 >= 1'
    })
    const { lines } = await run('rule simulate --limit 3', scratch(draft))
    expect(lines.at(-1)).toMatchObject({
      different: 4,
      subjects_affected: 2,
      rules: { BIG: { current: 2, draft: 2 } },
    })
    expect(lines).toHaveLength(4)
    expect(lines).toContainEqual(
      expect.objectContaining({
        trigger: 'a',
        current: [],
        draft: [expect.objectContaining({ rule_id: 'BIG' })],
      }),
    )
    expect(await dump()).toEqual(before)
  })
})

it('a draft that only renames an event and a field decides alike on the stored events', async () => {
  const { run, send } = await authoring()
  await send(grant('ann'), order('ann', 'a'), order('ann', 'b'), order('ann', 'c', 5000))
  const renamed = Object.entries(shopFiles(twoRules)).map(([name, text]) => [
    name,
    text
      .replaceAll('shop.order', 'shop.sale')
      .replace(/(event\.|field: )cents/, '$1total')
      .replace(/^( +)order:\n/m, '$1sale:\n$1  aliases: [shop.order]\n')
      .replace(/^( +)cents:\n/m, '$1total:\n$1  aliases: [cents]\n'),
  ])
  const { json } = await run('rule simulate', scratch(Object.fromEntries(renamed)))
  expect(json).toMatchObject({ different: 0, rules: { BIG: { draft: 1 }, R1: { draft: 1 } } })
})

it("`rule why` gives each condition's value as of the event, and the reason when nothing fired", async () => {
  const { federation, central, run, send } = await authoring()
  await send(grant('ann'), order('ann', 'a'), order('ann', 'b', 5000), order('ann', 'c', 6000))
  await send({ identity: 'bob', consent: { analytics: true } }, order('bob', 'a', 5000), grant('dan'))
  await send(grant('cat'), order('cat', 'a', 5000, { emitted_at: instant(federation.now - 2 * HOUR) }))
  const why = async (flags) => (await run(`rule why ${flags}`)).lines

  const [{ decision_id, subject_id }] = await central.decisions()
  expect(await why(`--subject ${subject_id} --event b`)).toMatchObject([
    { rule_id: 'BIG', outcome: 'issued', decision_id, matches: true },
    { rule_id: 'R1', outcome: 'outranked', outranked_by: 'BIG' },
  ])
  expect(await why('--identity ann')).toMatchObject([
    { outcome: 'not_matched', trigger: 'c', applies_when: { value: true }, forbidden_when: { value: true } },
    {
      outcome: 'not_matched',
      applies_when: { parts: [{ value: false, inputs: { 'subject.features.orders@v1': 3 } }] },
    },
  ])
  const outcomes = []
  for (const name of ['bob', 'cat', 'dan']) outcomes.push((await why(`BIG --identity ${name}`))[0].outcome)
  expect(outcomes).toEqual(['consent', 'late', 'no_event'])
  expect((await run('rule why --identity nobody')).code).toBe(1)
  expect(await federation.rows('subjects')).toHaveLength(4)
})

it('`rule why` tells what happened then, after an edit, a late grant and a pause that has ended', async () => {
  const { federation, central, run, send } = await authoring()
  await send(grant('ann'), order('ann', 'a', 5000))
  await send({ identity: 'bob', consent: { analytics: true } }, order('bob', 'a', 5000), grant('bob'))
  federation.now++
  await run('rule pause BIG --reason misfire')
  await send(grant('cat'), order('cat', 'a', 5000))
  federation.now++
  await run('rule resume BIG')
  const why = async (name) => (await run(`rule why BIG --identity ${name}`)).json
  expect([(await why('bob')).outcome, (await why('cat')).outcome]).toEqual(['consent', 'paused'])

  await federation.publish(
    central,
    shopBundle((shop) => shop.rules.push(rule('BIG', 'event.cents >= 9000'))),
  )
  const [{ decision_id }] = await central.decisions()
  expect(await why('ann')).toMatchObject({
    outcome: 'issued',
    decision_id,
    applies_when: { parts: [{ source: 'event.cents >= 1000', value: true }] },
  })
})

it('a simulation decides nothing for events that the draft would reject', async () => {
  const { run, send } = await authoring()
  await send(grant('ann'), order('ann', 'a', 5000))
  for (const terms of [{ allowed_sources: ['client'] }, { purpose: 'unasked' }]) {
    const draft = shopFiles((shop) => {
      twoRules(shop)
      shop.purposes.unasked = structuredClone(shop.purposes.offers)
      shop.rules.shift()
      shop.metrics = { crashes: metric({ sources: [{ event: 'shop.crash' }] }) }
      Object.assign(shop.events.order, terms)
    })
    expect((await run('rule simulate', scratch(draft))).lines.at(-1).rules.BIG).toEqual({
      current: 1,
      draft: 0,
    })
  }
})

it('`pulse tail` shows events, rejections and decisions as they happen, and names nobody', async () => {
  const { central, env, send } = await authoring()
  const { child, output, result } = launch('pulse', ['tail', '--url', central.adminUrl, '--json'], { env })
  await expect.poll(() => output.stderr).toContain('Watching')
  const fields = { cents: 5000, note: 'ring twice' }
  await send(
    grant('ann@example.org'),
    order('ann@example.org', 'a', 0, { fields }),
    order('bob@example.org', 'a', 77),
  )
  await expect
    .poll(() => output.lines)
    .toMatchObject([
      { kind: 'consent', granted: ['analytics', 'offers'] },
      { kind: 'event', event_type: 'shop.order', fields: { cents: 5000 } },
      { kind: 'rejection', reason: 'consent_missing' },
      { kind: 'decision', rule_id: 'BIG' },
    ])
  expect(output.stdout).not.toMatch(/example\.org|ring twice|"cents":77/)
  child.kill('SIGINT')
  expect((await result).code).toBe(0)
})
