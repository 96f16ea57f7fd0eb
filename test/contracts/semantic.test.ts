import { describe, expect, it } from 'vitest'
import { bundle, field, metric, mistakes } from './bundles.ts'

const sum = (name, more) =>
  metric({ aggregation: 'sum()', sources: [{ event: 'shop.order', field: name }], ...more })
const compiled = (m, parts) => bundle({ metrics: { m }, ...parts }).metrics.get('m@v1')

describe('a metric', () => {
  it('counts only its events', () => {
    const { contribution } = compiled(metric())
    expect([contribution('shop.order', {}), contribution('shop.other', {})]).toEqual([1n, undefined])
  })

  it('sums 64-bit integers exactly, and skips what is no integer', () => {
    const { contribution, read } = compiled(sum('big'))
    expect(read(contribution('shop.order', { big: '9007199254740993' }) + 2n)).toBe('9007199254740995')
    expect(read(5n)).toBe(5)
    for (const big of [undefined, null, 1.5, '7', true])
      expect(contribution('shop.order', { big })).toBeUndefined()
  })

  it('sums floats without drift', () => {
    const { contribution, read } = compiled(sum('ratio'))
    const [a, b, huge] = [0.1, -0.3, 1e30].map((ratio) => contribution('shop.order', { ratio }))
    expect([read(a + b + huge - huge), read(huge)]).toEqual([-0.2, 1e30])
  })

  it('needs the purposes of its sources too, and puts them on one scale', () => {
    const events = { tip: { purpose: 'offers', retention_days: 1, fields: { share: field('f32') } } }
    const sources = [
      { event: 'shop.order', field: 'total' },
      { event: 'shop.tip', field: 'share' },
    ]
    const { purposes, contribution, read } = compiled(sum('total', { sources }), { events })
    expect(purposes).toEqual(['offers', 'usage'])
    expect(read(contribution('shop.order', { total: 2 }) + contribution('shop.tip', { share: 0.5 }))).toBe(
      2.5,
    )
  })

  it('does not add seconds to milliseconds', () => {
    const events = { view: { purpose: 'usage', retention_days: 1, fields: { took: field('duration_ms') } } }
    const sources = ['shop.order', 'shop.view'].map((event) => ({ event, field: 'took' }))
    const metrics = { m: sum('took', { sources }) }
    expect(mistakes({ events, metrics })).toEqual([expect.stringMatching(/different units/)])
  })

  it('changes its fingerprint with its value, not with its description', () => {
    const fingerprint = (m) => compiled(m).fingerprint
    expect(fingerprint(sum('total', { description: 'Spend' }))).toBe(fingerprint(sum('total')))
    const different = [
      metric(),
      sum('total'),
      sum('big'),
      sum('total', { window: 'rolling_7d' }),
      sum('total', { consent_required: 'offers' }),
    ]
    expect(new Set(different.map(fingerprint)).size).toBe(different.length)
  })
})
