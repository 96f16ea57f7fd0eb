import fc from 'fast-check'
import { expect, it } from 'vitest'
import { compile } from '../../policy/compile.ts'
import { decide } from '../../policy/decide.ts'
import { explain } from '../../policy/explain.ts'
import { rangeOf } from '../../policy/range.ts'
import { bundle } from '../contracts/bundles.ts'
import { NOW, snapshot } from './snapshots.ts'

// Each expression is its text with a plain evaluator, in which integers are bigints and null is unknown.

const DAY = 86_400_000n
const leaf = (text, value) => fc.constant({ text, value: typeof value === 'function' ? value : () => value })
const named = (name) => leaf(`event.${name}`, (fields) => fields[name])
const lazy = (write, apply, ...operands) =>
  fc.tuple(...operands).map((parts) => ({
    text: `(${write(...parts.map(({ text }) => text))})`,
    value: (fields) => apply(...parts.map(({ value }) => value(fields))),
  }))
const strict = (write, apply, ...operands) =>
  lazy(write, (...values) => (values.includes(null) ? null : apply(...values)), ...operands)
const infix = (symbol) => (a, b) => `${a} ${symbol} ${b}`
const call =
  (name) =>
  (...operands) =>
    `${name}(${operands.join(', ')})`
const ascending = (integers) => integers.toSorted((a, b) => Number(a - b))
const floorOf = (a, b) => a / b - (a % b < 0n ? 1n : 0n)

const text = fc.oneof(named('coupon'), leaf('"a"', 'a'), leaf('"ab"', 'ab'))
const span = fc.oneof(
  leaf('3d', 3n * DAY),
  leaf('-90s', -90_000n),
  leaf('event.took', ({ took }) => (took === null ? null : took * 1000n)),
)
const moment = fc.oneof(named('at'), leaf('now()', BigInt(NOW)))
const time = fc.oneof(
  moment,
  strict(infix('-'), (a, b) => a - b, moment, span),
  strict(infix('+'), (a, b) => a + b, span, moment),
)
const { integer } = fc.letrec((tie) => {
  const two = [tie('integer'), tie('integer')]
  return {
    integer: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(named('big'), named('total'), ...[0n, 2n, -3n, 2n ** 53n + 1n].map((n) => leaf(`${n}`, n))),
      strict(infix('+'), (a, b) => a + b, ...two),
      strict(infix('-'), (a, b) => a - b, ...two),
      strict(infix('*'), (a, b) => a * b, ...two),
      strict(infix('%'), (a, b) => (b === 0n ? null : a % b), ...two),
      strict(
        (a) => `-${a}`,
        (a) => -a,
        tie('integer'),
      ),
      strict(
        (a) => `floor(${a} % 1000 / 8)`,
        (a) => floorOf(a % 1000n, 8n),
        tie('integer'),
      ),
      strict(call('min'), (...both) => ascending(both)[0], ...two),
      strict(call('max'), (...both) => ascending(both)[1], ...two),
      lazy(call('coalesce'), (a, b) => a ?? b, ...two),
      strict(call('length'), (whole) => BigInt(whole.length), fc.oneof(text, named('tags'))),
      strict(call('days_since'), (then) => floorOf(BigInt(NOW) - then, DAY), time),
    ),
  }
})
const condition = fc.oneof(
  strict(infix('<'), (a, b) => a < b, integer, integer),
  strict(infix('=='), (a, b) => a === b, integer, integer),
  strict(infix('>='), (a, b) => a >= b, time, time),
  strict(
    (a) => `${a} not in [0, 2, -3]`,
    (a) => ![0n, 2n, -3n].includes(a),
    integer,
  ),
  strict(infix('in'), (item, list) => list.includes(item), text, named('tags')),
  strict(call('contains'), (whole, part) => whole.includes(part), text, text),
)
const maybe = (...values) => fc.constantFrom(null, ...values)
const event = fc.record({
  big: maybe(-7n, 2n, 2n ** 53n - 1n, -(2n ** 63n)),
  total: maybe(0n, 2n, 2n ** 32n - 1n),
  took: maybe(0n, 259_200n),
  at: maybe(BigInt(NOW) - 3n * DAY, BigInt(NOW) + 1n),
  coupon: maybe('', 'a', 'bab'),
  tags: maybe([], ['a', 'b']),
})
const events = fc.array(event, { minLength: 20, maxLength: 20 })

function snapshotOf({ at, ...values }) {
  const toJson = (value) =>
    typeof value !== 'bigint' ? value : Number.isSafeInteger(Number(value)) ? Number(value) : `${value}`
  const fields = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, toJson(value)]))
  return snapshot({ fields: { ...fields, at: at && new Date(Number(at)).toISOString() } })
}

const rulesOf = (texts) =>
  bundle({
    rules: texts.map((applies_when, n) => ({ id: `R${n}`, group: `G${n}`, priority: -n, applies_when })),
  }).rules
const many = (arbitrary) => fc.array(arbitrary, { minLength: 20, maxLength: 20 })

it('arithmetic, time and functions agree with a plain evaluator, in decide and in explain', () => {
  const holds = (conditions, samples) => {
    const rules = rulesOf(conditions.map((each) => each.text))
    for (const values of samples) {
      const state = snapshotOf(values)
      const expected = conditions.map(({ value }) => value(values))
      expect(rules.all.map((rule) => explain(rule, state).applies_when.value)).toEqual(expected)
      expect(decide(rules, state).proposals.map(({ rule }) => rule.id)).toEqual(
        expected.flatMap((is, n) => (is ? `R${n}` : [])),
      )
    }
  }
  fc.assert(fc.property(many(condition), events, holds), { numRuns: 25 })
})

it('a value stays within the range that the compiler proves', () => {
  const holds = (numbers, samples) => {
    const strays = rulesOf(numbers.map((each) => `${each.text} > 0`)).all.filter(({ appliesWhen }) => {
      const [{ min, max }, run] = [rangeOf(appliesWhen.term.left), compile(appliesWhen.term.left)]
      const slack = (bound) => Math.abs(bound) * 1e-12
      return samples
        .map((values) => Number(run(snapshotOf(values))))
        .some((value) => value < min - slack(min) || value > max + slack(max))
    })
    expect(strays.map(({ appliesWhen }) => appliesWhen.source)).toEqual([])
  }
  fc.assert(fc.property(many(integer), events, holds), { numRuns: 25 })
})

it('a rule that type-checks never throws, whatever the snapshot holds', () => {
  const texts = fc.sample(condition, 60).map((each) => each.text)
  const rules = rulesOf([
    ...texts,
    ...texts.map((each) => each.replaceAll('event.total', 'event.ratio').replaceAll('%', '/')),
  ])
  const names = fc.constantFrom('big', 'total', 'ratio', 'took', 'at', 'coupon', 'tags')
  const anything = fc.dictionary(names, fc.oneof(fc.jsonValue(), fc.double(), fc.bigInt().map(String)))
  fc.assert(
    fc.property(anything, (fields) => void expect(decide(rules, snapshot({ fields })).unfit).toEqual([])),
    { numRuns: 300 },
  )
})
