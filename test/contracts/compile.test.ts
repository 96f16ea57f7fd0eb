import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { parse } from 'yaml'
import { compileBundle, loadBundle } from '../../contracts/compile.ts'
import { toUtf8 } from '../../protocols/bytes.ts'
import { canonicalBytes, idOf, idOfBytes } from '../../protocols/canonical.ts'
import { MAX_BUNDLE_ARTIFACTS, MAX_BUNDLE_BYTES } from '../../protocols/manifest.ts'
import { action, bundle, diagnosticsOf, field, files, metric, mistakes } from './bundles.ts'

const banner = (more) => ({ actions: { banner: action(more) } })
const orders = (more) => ({ metrics: { orders: metric(more) } })
const sumOf = (name) => orders({ aggregation: 'sum()', sources: [{ event: 'shop.order', field: name }] })
const credit = (amount, more) => ({
  actions: {
    credit: action({
      side_effect: 'billing_state_change',
      idempotency_key: '{subject_id}',
      parameters: { amount },
      ...more,
    }),
  },
})
const CAPPED = { type: 'u32', max: 100 }
const granting = (more) => ({
  ...credit(CAPPED),
  rules: [{ propose: 'credit', params: { amount: 5 }, ...more }],
})

describe('a bundle', () => {
  const rules = [{ applies_when: 'event.total > 1' }, { id: 'R2' }]

  it('keeps its id when files are renamed, reordered or rewritten as JSON (invariant: versions are hashes)', () => {
    const moved = [...files({ rules }).values()]
      .reverse()
      .map((text, n) => [`${n}.json`, JSON.stringify(parse(text))])
    expect(compileBundle(new Map(moved)).id).toBe(bundle({ rules }).id)
  })

  it('gives an edited rule, and no other, a new version', () => {
    const versions = (given) => bundle({ rules: given }).rules.all.map(({ version }) => version)
    const [before, after] = [versions(rules), versions([{ applies_when: 'event.total > 2' }, rules[1]])]
    expect([before[0] === after[0], before[1] === after[1]]).toEqual([false, true])
  })

  it('loads from its artifacts, and only from those (invariant: versions are hashes)', () => {
    const { id, manifest, artifacts } = bundle({ rules })
    expect(loadBundle(id, artifacts).artifacts).toEqual(artifacts)

    const load = (changed, more = []) => {
      const all = new Map([...artifacts, [idOf(changed), canonicalBytes(changed)], ...more])
      return diagnosticsOf(() => loadBundle(idOf(changed), all))[0]?.code
    }
    const loose = toUtf8(files().get('action.yaml'))
    expect(load(manifest, [[manifest.action, loose]])).toBe('wrong_id')
    expect(load({ ...manifest, action: idOfBytes(loose) }, [[idOfBytes(loose), loose]])).toBe('wrong_id')
    expect(load({ ...manifest, rules: manifest.rules.toReversed() })).toBe('wrong_id')
    expect(load({ ...manifest, action: manifest.semantic, semantic: manifest.action })).toBe('wrong_id')
    expect(load({ ...manifest, action: idOf('absent') })).toBe('missing_artifact')
    expect(load({ ...manifest, version: 2 })).toBe('malformed')
  })

  it('may move money within a cap', () => {
    expect(mistakes(granting({ max_event_age: '1h' }))).toEqual([])
  })
})

describe('a mistake', () => {
  it.each([
    [credit(CAPPED, { idempotency_key: undefined }), /^money_without_key/],
    [credit({ type: 'u32' }), /^uncapped_amount/],
    [credit({ type: 'i32', max: 5 }), /^uncapped_amount.*min/],
    [credit({ type: 'list<u8>' }), /^uncapped_amount/],
    [granting(), /^money_without_max_age/],
    [granting({ max_event_age: '1h', params: { amount: 101 } }), /from 0 to 100/],
    [sumOf('note'), /^reads_pii/],
    [sumOf('coupon'), /needs a number/],
    [sumOf(undefined), /"field" is missing/],
    [{ purposes: { usage: { legal_basis: 'consent', default_granted: true } } }, /^presumed_consent/],
    [{ purposes: { usage: { legal_basis: 'consnt', default_granted: false } } }, /did you mean "consent"/],
    [{ event: { retention_days: undefined, retension_days: 3 } }, /did you mean "retention_days"/],
    [{ event: { purpose: 'usag' } }, /did you mean "usage"/],
    [{ event: { derived_features: ['order'] } }, /did you mean "orders"/],
    [{ event: { allowed_sources: ['Billing'] } }, /lowercase/],
    [{ fields: JSON.parse('{"__proto__": {"type": "u8", "pii": false}}') }, /^invalid_name/],
    [banner({ idempotency_key: '{banner_id}' }), /^shared_key/],
    [banner({ idempotency_key: '{banner_id | subject_id}' }), /^shared_key/],
    [banner({ idempotency_key: '{subject_id}:{baner_id}' }), /did you mean "banner_id"/],
    [banner({ idempotency_key: '{subject_id}:{now_day' }), /braces/],
    [banner({ rate_limit: { per_template: { count: 1, window: '1d' } } }), /template_id/],
    [banner({ rate_limit: { per_subject: { count: 1, window: 24 } } }), /expected a duration/],
    [{ rules: [{ params: {} }] }, /needs the parameter "banner_id"/],
    [{ rules: [{ params: { baner_id: 'x' } }] }, /did you mean "banner_id"/],
    [{ rules: [{ propose: 'constructor' }] }, /unknown action/],
    [
      { rules: [{ on_event: { type: 'order' }, applies_when: 'event.total > 1' }] },
      /did you mean "shop.order"/,
    ],
    [{ rules: [{}, { priority: 1 }] }, /^duplicate/],
    [{ texts: { 'copy.yaml': files().get('action.yaml') } }, /^duplicate.*action.yaml/],
    [{ texts: { 'other.yaml': 'name: ci' } }, /^unknown_document/],
    [{ event: { notes: 'x'.repeat(MAX_BUNDLE_BYTES) } }, /^limit/],
    ...[
      orders({ aggregation: 'sum.over(30d)' }),
      { event: { sample_rate_override_allowed: true } },
      { texts: { 'p.yaml': 'pattern: { id: P1, version: 2 }' } },
      banner({ requires_role: 'issuer' }),
    ].map((parts) => [parts, /^unsupported: .*not supported/]),
  ])('%# is reported once', (parts, message) => {
    expect(mistakes(parts)).toEqual([expect.stringMatching(message)])
  })

  it('is not repeated where the faulty definition is used', () => {
    const rules = [{ applies_when: 'event.total > 1 and subject.features.orders > 1' }]
    expect(mistakes({ fields: { total: field('u33') }, rules, ...sumOf('total') })).toHaveLength(1)
    expect(mistakes({ texts: { 'telemetry.yaml': 'contract: [' }, rules })).toHaveLength(1)
    const lacking = files({ rules })
    lacking.delete('semantic.yaml')
    expect(diagnosticsOf(() => compileBundle(lacking))).toMatchObject([{ code: 'missing_contract' }])
  })

  it('is placed at its line and column, beside all the others', () => {
    const text = `rule:
  id: R1
  priorty: 1
  on_event: { type: shop.order }
  applies_when:
    all:
      - event.total > 1 and event.totl > 1
      - 'event.plan == "pre"'
      - >-
        event.gift or
        consent.ofers
  then: { propose_action: banner }
`
    expect(() => bundle({ texts: { 'r.yaml': text } })).toThrow(
      [
        'r.yaml:3:3 unknown key "priorty"; did you mean "priority"?',
        'r.yaml:7:29 unknown field "totl"; did you mean "total"?',
        'r.yaml:8:24 "pre" is not in the enum; did you mean "pro"?',
        'r.yaml:11:9 unknown purpose "ofers"; did you mean "offers"?',
        'r.yaml:12:3 banner needs the parameter "banner_id"',
      ].join('\n'),
    )
  })

  it('in the number of files is found before any is read', () => {
    const many = new Map(Array.from({ length: MAX_BUNDLE_ARTIFACTS }, (_, n) => [`${n}.yaml`, '']))
    expect(diagnosticsOf(() => compileBundle(many))).toMatchObject([{ code: 'limit' }])
  })

  it('anywhere in a document ends in a diagnostic, or in a bundle that lost no rule', () => {
    const rules = [{ applies_when: { all: ['event.total > 1'] } }]
    const sound = files({ rules, fields: { total: field('u32') }, ...sumOf('total'), ...credit(CAPPED) })
    const paths = (value) =>
      Object.entries(typeof value === 'object' ? value : {}).flatMap(([key, item]) => [
        [key],
        ...paths(item).map((rest) => [key, ...rest]),
      ])
    const places = [...sound].flatMap(([file, text]) => paths(parse(text)).map((path) => ({ file, path })))
    const junk = fc.constantFrom(null, 0, -1.5, true, '', 'x', [], [null], {}, { toString: 1 }, [
      { toString: 1 },
    ])
    fc.assert(
      fc.property(fc.constantFrom(...places), junk, ({ file, path }, value) => {
        const document = parse(sound.get(file))
        path.slice(0, -1).reduce((holder, key) => holder[key], document)[path.at(-1)] = value
        const changed = new Map(sound).set(file, JSON.stringify(document))
        diagnosticsOf(() => expect(compileBundle(changed).rules.all).toHaveLength(1))
      }),
      { numRuns: 1000 },
    )
  })
})
