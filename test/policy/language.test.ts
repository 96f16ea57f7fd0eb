import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { decide } from '../../policy/decide.ts'
import { MS_PER } from '../../policy/time.ts'
import { bundle, field, mistakes } from '../contracts/bundles.ts'
import { NOW, snapshot } from './snapshots.ts'

/** True, false or unknown, told apart by which of a condition and its negation fires. */
function truth(condition, state, fields) {
  const rules = [{ applies_when: condition }, { id: 'R2', forbidden_when: condition }]
  const [proposal] = decide(bundle({ fields, rules }).rules, snapshot(state)).proposals
  return proposal && proposal.rule.id === 'R1'
}

describe('a condition', () => {
  it.each([
    ['event.total >= 10_000', { total: 10_000 }, true],
    ['10_000 > event.total', { total: 10_000 }, false],
    ['event.ratio < -0.25', { ratio: -0.5 }, true],
    ['event.total == 3.0', { total: 3 }, true],
    ["event.plan != 'free'", { plan: 'pro' }, true],
    ['event.coupon == "caf\\u00e9"', { coupon: 'café' }, true],
    ['event.coupon == "__proto__"', { coupon: '__proto__' }, true],
    ['not event.gift', { gift: true }, false],
    ['event.took > 2m', { took: 121 }, true],
    ['event.took == "2m"', { took: 120 }, true],
    ['event.at == "2026-01-01T03:00:00+03:00"', { at: '2026-01-01T00:00:00Z' }, true],
    ['event.at > "2026-01-01T00:00:00Z"', { at: '2026-01-01T00:00:00.5Z' }, true],
    ['event.big == 9007199254740993', { big: '9007199254740992' }, false],
    ['event.big > 9007199254740992', { big: '9007199254740993' }, true],
    ['event.big == event.ratio', { big: '9007199254740992', ratio: 2 ** 53 }, true],
    ['true or false and false', {}, true],
    ['(true or false) and false', {}, false],
    ['not event.total == 1 and false', { total: 2 }, false],
    ['event.total == 1', {}, undefined],
    ['event.total != 1', { total: null }, undefined],
    ['event.total == 1', { total: '1' }, undefined],
    ['event.gift or true', {}, true],
    ['event.gift and false', {}, false],
    ['event.gift or not event.gift', {}, undefined],
    ['1 + 2 * 3 - 8 / 2 -1 == 2', {}, true],
    ['-event.total % 4 == -3', { total: 7 }, true],
    ['event.big + 2 == 9007199254740993', { big: 2 ** 53 - 1 }, true],
    ['1 / event.total > 0', { total: 0 }, undefined],
    ['event.ratio * event.ratio > 0', { ratio: 1e200 }, undefined],
    ['event.took * 2 / 1m == 3', { took: 90 }, true],
    ['event.at < now() - 3d', { at: '2026-01-27T23:59:59Z' }, true],
    ['now() - event.at == "1d"', { at: '2026-01-30T00:00:00Z' }, true],
    ['days_since(event.at) == 2', { at: '2026-01-28T00:00:01Z' }, true],
    ['event.plan in ["free", "pro"]', { plan: 'pro' }, true],
    ['event.total not in [1, 2]', {}, undefined],
    ['"sale" in event.tags and length(event.tags) == 2', { tags: ['new', 'sale'] }, true],
    ['contains(event.coupon, "é") and length(event.coupon) == 2', { coupon: 'é😀' }, true],
    ['contains(event.tags, "a")', { tags: 'a' }, undefined],
    ['coalesce(event.total, event.big, 7) == 7', {}, true],
    ['min(event.total, 5) + max(1, 2, 3) + round(0.5) + floor(-0.5) == 8', { total: 9 }, true],
    [{ any: [{ never: true }, { all: ['event.gift', true] }] }, { gift: true }, true],
  ])('%j of %j is %s', (condition, fields, expected) => {
    expect(truth(condition, { fields })).toBe(expected)
  })

  it('reads features with or without their version, and consent', () => {
    const state = { features: { 'orders@v1': 2 }, consent: { offers: true } }
    expect(truth('subject.features.orders == subject.features.orders@v1 and consent.offers', state)).toBe(
      true,
    )
    expect(truth('consent.usage', state)).toBeUndefined()
  })

  it('reads a map as its keys, and an opt-out of a purpose', () => {
    const fields = { sizes: field('map<u8, string>') }
    expect(
      truth('7 in event.sizes and length(event.sizes) == 1', { fields: { sizes: { 7: 'x' } } }, fields),
    ).toBe(true)
    expect(truth('subject.opted_out("offers")', { consent: { offers: false } })).toBe(true)
  })

  it('sees a rate limit lift at the end of its window', () => {
    const hit = (issued) => truth('rate_limit_hit("R2", subject, 1d)', { issued })
    const states = [{}, { R1: NOW }, { R2: NOW - MS_PER.d + 1 }, { R2: NOW - MS_PER.d }]
    expect(states.map(hit)).toEqual([false, false, true, false])
  })

  it('finds nothing on a prototype', () => {
    expect(truth('event.constructor != "x"', {}, { constructor: field('string') })).toBeUndefined()
  })
})

describe('the checker', () => {
  it.each([
    ['event.totl > 1', /unknown field "totl"; did you mean "total"/],
    ['total > 1', /did you mean "event.total"/],
    ['subject.features.ordrs > 1', /did you mean "orders"/],
    ['subject.feature.orders > 1', /did you mean "subject.features.orders"/],
    ['subject.features.orders@v2 > 1', /no version 2/],
    ['event.total@v1 > 1', /takes no version/],
    ['consent.constructor', /unknown purpose/],
    ['event.plan == "pre"', /not in the enum; did you mean "pro"/],
    ['event.plan == pro', /put it in quotes/],
    ['event.plan < "pro"', /does not apply to a string/],
    ['event.total == "1"', /expected a number, found a string/],
    ['event.took > 90', /expected a duration/],
    ['event.at > "2026-02-30T00:00:00Z"', /expected a timestamp/],
    ['event.total', /expected a condition/],
    ['event.note == "x"', /^reads_pii/],
    ['event.tags == "x"', /does not apply to a list/],
    ['subject.archetype == "fighter"', /^archetype_condition/],
    ['peer.queue_share > 0.5', /^wrong_scope.*central rule/],
    ['subject.tier == "pro"', /unknown dimension "tier"/],
    ['event.at + 3 > now()', /does not apply to a timestamp and a number/],
    ['-event.coupon == 1', /does not apply to a string/],
    ['event.plan in ["free", "pre"]', /did you mean "pro"/],
    ['event.plan in []', /empty list/],
    ['event.gift in [true]', /does not apply to a boolean/],
    ['event.total in event.tags', /expected a string/],
    ['length([1]) > 0', /only after "in"/],
    ['length(event.total) > 0', /not a number/],
    ['coalesce(event.total, "none") > 0', /expected a number/],
    ['coalesce(event.total) > 0', /2 or more/],
    ['coalesce(event.plan, "none") == "nome"', /did you mean "none"/],
    ['days_sinse(event.at) > 2', /did you mean "days_since"/],
    ['subject.opted_out("ofers")', /did you mean "offers"/],
    ['rate_limit_hit("R9", subject, 1d)', /unknown rule "R9"/],
    ['rate_limit_hit("R1", 1d)', /takes 3 arguments/],
    ['rate_limit_hit(event.coupon, subject, 1d)', /write out the rule/],
    ['toString()', /unknown function/],
    ['event.total = 1', /write "==" instead/],
    ['event.gift && true', /write "and" instead/],
    ['event.gift AND true', /write "and" instead/],
    ['1 < event.total < 3', /do not chain/],
    ['event.total > 010', /neither a number/],
    ['event.ratio > 0.12345678901234567890123', /more digits/],
    ['event.coupon == "open', /no closing quote/],
    ['(event.gift', /expected "\)", found the end/],
    [`${'('.repeat(33)}true${')'.repeat(33)}`, /^limit/],
    [`true${' or true'.repeat(300)}`, /^limit/],
    [null, /expected an expression/],
    [{ all: [] }, /at least one/],
    [{ all: [true], any: [true] }, /exactly one/],
  ])('refuses %j', (applies_when, message) => {
    expect(mistakes({ rules: [{ applies_when }] })).toEqual([expect.stringMatching(message)])
  })

  it('gives every mistake of an expression', () => {
    expect(mistakes({ rules: [{ applies_when: 'event.a > 1 and event.b > event.c' }] })).toHaveLength(3)
  })

  it('answers any run of tokens with a diagnostic or a rule that does not throw', () => {
    const words = `( ) , not and or == < 1 -2.5 3d "pro" ' true subject event.total event.gift rate_limit_hit @ + - in [ ] min`
    const tokens = fc.array(fc.constantFrom(...words.split(' ')), { maxLength: 6 })
    fc.assert(
      fc.property(tokens, (parts) => {
        const rules = [{ applies_when: parts.join(' ') }]
        if (mistakes({ rules }).length === 0)
          expect(decide(bundle({ rules }).rules, snapshot()).late).toEqual([])
      }),
      { examples: [[['true']]] },
    )
  })
})
