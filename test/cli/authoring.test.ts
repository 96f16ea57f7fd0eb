import { existsSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it, vi } from 'vitest'
import { stringify } from 'yaml'
import { stampOf, watchBundle } from '../../cli/dev/watch.ts'
import { rule, shopBundle, shopFiles } from '../support/bundles.ts'
import { command, desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { pulse } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

const withRule = (condition) => (shop) => shop.rules.splice(0, 1, rule('R1', condition))
const DEAD = withRule('event.cents < 0')

describe('pulse contract init', () => {
  it('writes a bundle that has no finding and passes its own cases', async () => {
    const dir = join(scratch(), 'new')
    const { json } = await command(['contract', 'init', dir])
    expect(await command(['contract', 'check', dir])).toMatchObject({
      code: 0,
      json: { id: json.id, findings: [] },
    })
    expect(await command(['rule', 'test', dir])).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/^\d\d passed, 0 failed\n$/),
    })
  })

  it('leaves a folder that is in use as it is', async () => {
    const dir = scratch({ 'mine.yaml': 'a: 1' })
    expect([(await command(['contract', 'init', dir])).code, readdirSync(dir)]).toEqual([1, ['mine.yaml']])
  })
})

describe('pulse contract check', () => {
  it('says where a dead rule is, exits 1, and leaves no solver running', async () => {
    const dir = scratch(shopFiles(DEAD))
    const { code, stdout, stderr } = await pulse(['contract', 'check', dir])
    expect([code, stdout]).toEqual([1, ''])
    expect(stderr).toContain(`${join(dir, 'R1.yaml')}:7:3 error: R1 can never fire`)
  })

  it('exits 3 when the solver gives up, unless told to go on', async () => {
    const args = ['contract', 'check', scratch(shopFiles()), '--solver-steps', 1]
    expect(await command(args)).toMatchObject({ code: 3, json: { findings: [{ code: 'solver_gave_up' }] } })
    expect((await command([...args, '--allow-unknown'])).code).toBe(0)
  })

  it('fails for a warning only with --strict', async () => {
    const dir = scratch(
      shopFiles((shop) => {
        withRule('event.cents > 5')(shop)
        shop.actions.banner.rate_limit = { per_subject: { count: 1, window: '1d' } }
      }),
    )
    expect(await command(['contract', 'check', dir])).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/cap of 1 in 1d.*\[cap_overflow\]\n {2}R1, 2 times: /),
    })
    expect((await command(['contract', 'check', dir, '--strict'])).code).toBe(1)
  })

  it.skipIf(!hasShared)('finds nothing in the purchases bundle', async () => {
    const { code, json } = await command(['contract', 'check', sharedPath('examples/purchases/bundle')])
    expect([code, json.findings]).toEqual([0, []])
  })
})

describe('pulse rule test', () => {
  const withCases = (...cases) => {
    const tests = cases.map((each) => ({ name: 'a case', rule: 'R1', expect: 'fires', ...each }))
    return scratch({ ...shopFiles(), 'cases.yaml': stringify({ tests }, { aliasDuplicateObjects: false }) })
  }
  const second = { 'subject.features.orders': 2 }

  it("has cases that leave the bundle's id alone", async () => {
    expect((await command(['contract', 'hash', withCases({})])).json.id).toBe(shopBundle().id)
  })

  it('says why each case failed', async () => {
    const { code, lines } = await command([
      'rule',
      'test',
      withCases(
        { given: second },
        { given: { ...second, 'consent.analytics': false } },
        { given: second, params: { banner_id: 'R2' } },
      ),
    ])
    expect([code, lines]).toMatchObject([
      1,
      [
        { passed: true, line: 2 },
        {
          failures: ['expected fires, got skipped: applies_when is not true'],
          explanation: {
            applies_when: { parts: [{ value: null, inputs: { 'subject.features.orders@v1': null } }] },
          },
        },
        { failures: ['expected params.banner_id to be "R2", got "R1"'] },
      ],
    ])
  })

  it('reports every mistake in the cases in one run', async () => {
    const given = { 'event.cent': 1, 'event.cents': -1, 'issued.R1': 'lately' }
    const dir = withCases({ given }, { rule: 'R2' }, { expect: 'late', params: { banner_id: 'R1' } })
    const { code, json } = await command(['rule', 'test', dir])
    expect([code, ...json.diagnostics.map(({ message }) => message)]).toEqual([
      1,
      'unknown name "event.cent"; did you mean "event.cents"?',
      'event.cents: its contract does not allow this value',
      expect.stringContaining('"3d ago"'),
      expect.stringContaining('unknown rule "R2"'),
      'only a case with "expect: fires" has "params"',
    ])
  })

  it('does not pass when it ran nothing', async () => {
    expect((await command(['rule', 'test', scratch(shopFiles())])).code).toBe(3)
    expect((await command(['rule', 'test', withCases({}), '--rule', 'R9'])).code).toBe(2)
  })
})

it('a published bundle comes back with its id, and a dead rule is not proposed', async () => {
  const federation = await Federation.found({ isLive: true })
  const node = await federation.edge('a', { founds: true })
  const bundle = shopBundle()
  await federation.publish(node, bundle)
  const { run, path } = desk(federation, node)

  expect((await run(`contract get ${bundle.id} --out @back`)).code).toBe(0)
  expect((await run('contract hash @back')).json.id).toBe(bundle.id)
  expect((await run(`contract get ${bundle.manifest.action} --out @part`)).code).toBe(2)

  writeFileSync(path('back/rules/R1.yaml'), shopFiles(DEAD)['R1.yaml'])
  const { code, stderr } = await run('channel propose pulse/main --bundle @back --out @proposal.json')
  expect([code, stderr, existsSync(path('proposal.json'))]).toEqual([
    1,
    expect.stringContaining('[dead_rule]'),
    false,
  ])
})

it('watching outlasts a save that is broken, dead or refused, and publishes the next', async () => {
  const dir = scratch(shopFiles())
  const results = []
  const output = { json: true, note: () => {}, result: (value) => results.push(value) }
  const publish = vi.fn().mockRejectedValueOnce(new Error('no peer')).mockResolvedValue(2)
  const stop = new AbortController()
  const watching = watchBundle(output, { dir, stamp: await stampOf(dir), options: {}, publish }, stop.signal)
  const good = withRule('event.cents > 9')
  const saves = [
    'rule: [',
    ...[DEAD, withRule('event.cents > 10'), good].map((edit) => shopFiles(edit)['R1.yaml']),
  ]
  for (const [index, text] of saves.entries()) {
    writeFileSync(join(dir, 'R1.yaml'), text)
    await expect.poll(() => results.length).toBe(index + 1)
  }
  stop.abort()
  await watching
  expect(results).toEqual([
    { error: expect.stringContaining('R1.yaml:1:') },
    { error: expect.stringContaining('never fire') },
    { error: 'no peer' },
    { id: shopBundle(good).id, monotonic_seq: 2 },
  ])
})
