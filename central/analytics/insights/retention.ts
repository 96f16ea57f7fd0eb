import type * as z from 'zod'
import type { RetentionQuestion, RetentionReport } from '../../../protocols/admin/insights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAY } from '../../../protocols/time.ts'
import { type PopulationScope, populationQuestion } from '../../events/features/people-pages.ts'
import { headcount, share } from './disclosure.ts'
import { coverageOf, dateOf, periodOf, startOfDay, startOfWeek, WEEK } from './period.ts'
import { everyHistory, named } from './population.ts'

const MAX_ROWS = 120

async function retention(
  scope: PopulationScope,
  question: z.infer<typeof RetentionQuestion>,
): Promise<RetentionReport> {
  const { bundle, now } = scope
  const { cohort, interval, intervals } = question
  const start = named('event', question.start, bundle.events)
  const returning = named('event', question.returning ?? question.start, bundle.events)
  const [length, startOf] = interval === 'day' ? [DAY, startOfDay] : [WEEK, startOfWeek]
  const asked = periodOf(question, now, intervals * length)
  const period = { from: startOf(asked.from), to: startOf(asked.to - 1) + length }
  const count = (period.to - period.from) / length
  if (count > MAX_ROWS)
    throw new PulseError('limit', `that is more than ${MAX_ROWS} ${interval}s; shorten the period`, 'usage')

  const rows = Array.from({ length: count }, (_, row) => {
    const at = period.from + row * length
    const ended = Math.max(0, Math.min(intervals, Math.floor((now - at) / length) - 1))
    return { at, people: 0, returned: new Array<number>(ended).fill(0) }
  })
  const types = [start, returning]
  const span = { from: -Infinity, to: period.to + intervals * length }
  await everyHistory(scope, { types, cohort, ...span }, (history) => {
    const first = history.find(({ type }) => type === start.storedName)
    const row = first && rows[Math.floor((first.emittedAt - period.from) / length)]
    if (!row) return
    row.people++
    let counted = 0
    for (const { type, emittedAt } of history) {
      const later = Math.floor((emittedAt - row.at) / length)
      if (type !== returning.storedName || later <= counted || later > row.returned.length) continue
      ;(row.returned[later - 1] as number)++
      counted = later
    }
  })
  return {
    ...coverageOf(period, types, now),
    interval,
    rows: rows.map(({ at, people, returned }) => ({
      started: dateOf(at),
      people: headcount(people),
      returned: returned.map((back) => ({ people: headcount(back), share: share(back, people) })),
    })),
  }
}

export const RETENTION_FIGURES = populationQuestion('retention', retention)
