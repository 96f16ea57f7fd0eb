import fc from 'fast-check'
import { expect, it } from 'vitest'
import { RunningFeatures } from '../../central/features/running.ts'
import { DAY } from '../../protocols/time.ts'
import { metric, shopBundle } from '../support/bundles.ts'

const metrics = [
  ...shopBundle((shop) => {
    shop.metrics.recent = metric({ window: 'rolling_7d' })
  }).metrics.values(),
]

it('running totals equal totals recomputed from the events, with late events and expiring windows', () => {
  const events = fc.record({ day: fc.integer({ min: 0, max: 100 }), cents: fc.nat(5000) })
  const holds = (groups) => {
    const all = []
    let stored
    for (const group of groups) {
      const running = new RunningFeatures(metrics, stored)
      const spans = running.expiring(Math.max(...group.map(({ day }) => day * DAY)))
      // Only what it asks for is loaded, as from the database.
      running.history = all
        .filter(({ emittedAt }) => spans.some(([after, until]) => emittedAt > after && emittedAt <= until))
        .sort((a, b) => a.emittedAt - b.emittedAt)

      for (const { day, cents } of group) {
        all.push({ type: 'shop.order', purpose: 'analytics', emittedAt: day * DAY, fields: { cents } })
        const newest = Math.max(...all.map(({ emittedAt }) => emittedAt))
        const within = (days) => all.filter(({ emittedAt }) => emittedAt > newest - days * DAY)
        expect(running.add(all.at(-1), () => true)).toEqual({
          'orders@v1': all.length,
          'recent@v1': within(7).length,
          'spend@v1': within(30).reduce((sum, { fields }) => sum + fields.cents, 0),
        })
      }
      stored = running.serialise()
    }
  }
  fc.assert(fc.property(fc.array(fc.array(events, { minLength: 1, maxLength: 5 })), holds), { numRuns: 300 })
})
