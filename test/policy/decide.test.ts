import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { decide } from '../../policy/decide.ts'
import { MS_PER } from '../../policy/time.ts'
import { action, bundle } from '../contracts/bundles.ts'
import { snapshot } from './snapshots.ts'

const ids = (rules) => rules.map(({ id }) => id)
const ranking = ({ proposals }) => proposals.map(({ rule, also_matched }) => ids([rule, ...also_matched]))

describe('decide', () => {
  it('gives each group to its highest priority, then to the lowest id', () => {
    const { rules } = bundle({
      actions: { receipt: action() },
      rules: [
        { id: 'A', priority: 1 },
        { id: 'C', priority: 5 },
        { id: 'B', priority: 5, params: { banner_id: 'best' } },
        { id: 'D', propose: 'receipt' },
        { id: 'E', priority: -1, group: 'footer' },
      ],
    })
    const verdict = decide(rules, snapshot())
    expect(ranking(verdict)).toEqual([['B', 'C', 'A'], ['D'], ['E']])
    expect(verdict.proposals[0].params).toEqual({ banner_id: 'best' })
  })

  it('sets a late rule aside, so that a more patient one wins', () => {
    const { rules } = bundle({
      rules: [
        { id: 'A', priority: 9 },
        { id: 'B', max_event_age: '2d' },
        { id: 'C', applies_when: false },
      ],
    })
    expect(ranking(decide(rules, snapshot({ age: MS_PER.h })))).toEqual([['A', 'B']])
    const verdict = decide(rules, snapshot({ age: MS_PER.h + 1 }))
    expect([ranking(verdict), ids(verdict.late)]).toEqual([[['B']], ['A']])
  })

  it('returns one shared verdict when nothing matches', () => {
    const { rules } = bundle({ rules: [{ applies_when: 'event.gift' }] })
    expect(decide(rules, snapshot())).toBe(decide(rules, snapshot({ type: 'constructor' })))
  })

  it('keeps the order across hundreds of rules on one event', () => {
    const many = Array.from({ length: 200 }, (_, n) => ({
      id: `R${n}`,
      priority: -n,
      applies_when: `event.total > ${n}`,
    }))
    const verdict = decide(bundle({ rules: many }).rules, snapshot({ fields: { total: 95 } }))
    expect(ranking(verdict)).toEqual([ids(many.slice(0, 95))])
  })
})

describe('compiled rules', () => {
  const NUMBERS = [-1n, 0n, 1n, 2n, 3n, 2n ** 53n - 1n, 2n ** 53n, 2n ** 53n + 1n]
  const COMPARE = {
    '==': (a, b) => a === b,
    '!=': (a, b) => a !== b,
    '<': (a, b) => a < b,
    '<=': (a, b) => a <= b,
    '>': (a, b) => a > b,
    '>=': (a, b) => a >= b,
  }

  // Each expression is generated as its text together with a plain evaluator, where null is unknown.
  const named = (name) => ({ text: `event.${name}`, value: (fields) => fields[name] })
  const literal = (value) => ({
    text: typeof value === 'string' ? `"${value}"` : `${value}`,
    value: () => value,
  })
  const comparison = (left, symbols, right) =>
    fc.tuple(left, fc.constantFrom(...symbols), right).map(([a, symbol, b]) => ({
      text: `(${a.text} ${symbol} ${b.text})`,
      value: (fields) =>
        a.value(fields) === null || b.value(fields) === null
          ? null
          : COMPARE[symbol](a.value(fields), b.value(fields)),
    }))
  const junction = (operand, word, decisive) =>
    fc.array(operand, { minLength: 2, maxLength: 3 }).map((parts) => ({
      text: `(${parts.map(({ text }) => text).join(` ${word} `)})`,
      value(fields) {
        const values = parts.map(({ value }) => value(fields))
        if (values.includes(decisive)) return decisive
        return values.includes(null) ? null : !decisive
      },
    }))
  const input = fc.constantFrom(named('big'), named('total'))
  const constant = fc.constantFrom(...NUMBERS).map(literal)
  const { condition } = fc.letrec((tie) => ({
    condition: fc.oneof(
      { maxDepth: 3 },
      comparison(input, Object.keys(COMPARE), constant),
      comparison(fc.oneof(input, constant), Object.keys(COMPARE), input),
      comparison(fc.constant(named('coupon')), ['==', '!='], fc.constantFrom('a', 'b').map(literal)),
      comparison(tie('condition'), ['==', '!='], tie('condition')),
      fc.constantFrom(named('gift'), literal(true), literal(false)),
      junction(tie('condition'), 'and', false),
      junction(tie('condition'), 'or', true),
      tie('condition').map(({ text, value }) => ({
        text: `(not ${text})`,
        value: (fields) => (value(fields) === null ? null : !value(fields)),
      })),
    ),
  }))
  const pairs = fc.array(fc.tuple(condition, condition), { minLength: 1, maxLength: 40, size: 'max' })
  const number = fc.constantFrom(null, -2n, 4n, ...NUMBERS)
  const event = fc.record({
    big: number,
    total: number,
    coupon: fc.constantFrom(null, 'a', 'b', 'c'),
    gift: fc.constantFrom(null, true, false),
  })
  const toJson = (value) =>
    typeof value === 'bigint' ? (value < 2n ** 53n ? Number(value) : `${value}`) : value
  const compile = (conditions) =>
    bundle({
      rules: conditions.map(([applies, forbidden], n) => ({
        id: `R${n}`,
        priority: -n,
        applies_when: applies.text,
        forbidden_when: forbidden.text,
      })),
    }).rules

  it('agree with a plain evaluator', () => {
    fc.assert(
      fc.property(pairs, fc.array(event, { minLength: 40, maxLength: 40 }), (conditions, events) => {
        const rules = compile(conditions)
        for (const values of events) {
          const fields = Object.fromEntries(
            Object.entries(values).map(([name, value]) => [name, toJson(value)]),
          )
          const expected = conditions.flatMap(([applies, forbidden], n) =>
            applies.value(values) === true && forbidden.value(values) === false ? [`R${n}`] : [],
          )
          expect(ranking(decide(rules, snapshot({ fields }))).flat()).toEqual(expected)
        }
      }),
      { numRuns: 60 },
    )
  })

  it('give a stored snapshot the same verdict, whatever JSON its fields hold', () => {
    const rules = compile(fc.sample(fc.tuple(condition, condition), 40))
    const anything = fc.dictionary(fc.constantFrom('big', 'total', 'coupon', 'gift'), fc.jsonValue())
    fc.assert(
      fc.property(anything, (fields) => {
        const state = snapshot({ fields })
        expect(ranking(decide(rules, JSON.parse(JSON.stringify(state))))).toEqual(
          ranking(decide(rules, state)),
        )
      }),
    )
  })
})
