import type { SimulationDifference, SimulationSummary } from '../../../protocols/admin/rules.ts'
import { peoplePages } from '../../events/features/people-pages.ts'
import { countSubjects } from '../../people/subjects/subjects.ts'
import { type QuestionContext, streamedQuestion } from '../../storage/questions/question.ts'
import { type SimulationQuery, Simulator } from './simulator.ts'

/** Differences are held back until there are this many, so that an erasure mostly restarts the whole simulation. */
const DIFFERENCES_AT_ONCE = 2000
/** How many people a simulation that erasures keep restarting gets through before it hands over its state. */
const PEOPLE_WHEN_STARVED = 100

export interface SimulationPiece {
  differences: SimulationDifference[]
  /** The totals so far. */
  summary: SimulationSummary
  /** The key of the last person who has been simulated. The final piece has none. */
  after: number | undefined
}

function emptySummary({ current, draft }: SimulationQuery): SimulationSummary {
  const rules = [...draft.rules.all, ...current.rules.all].map(({ id }) => [id, { current: 0, draft: 0 }])
  const totals = { subjects: 0, events: 0, different: 0, subjects_affected: 0 }
  return { kind: 'summary', ...totals, rules: Object.fromEntries(rules) }
}

/** Lists up to `limit` differences, and counts all. */
async function* simulate(
  context: QuestionContext,
  query: SimulationQuery & { limit: number },
  last: SimulationPiece | undefined,
): AsyncGenerator<SimulationPiece, void> {
  if (last && last.after === undefined) return
  const { tx, progress, isStarved } = context
  const summary = last?.summary ?? emptySummary(query)
  const total = await countSubjects(tx)
  const simulator = await Simulator.open(context, query)
  let listed: SimulationDifference[] = []
  for await (const people of peoplePages(
    { tx, bundle: query.current, progress() {} },
    { after: last?.after },
  )) {
    for await (const { key, events, outcomes, differences } of simulator.run(people)) {
      for (const each of differences.slice(0, Math.max(0, query.limit - summary.different))) listed.push(each)
      for (const side of ['current', 'draft'] as const)
        for (const { decisions } of outcomes[side].values())
          for (const { rule_id } of decisions) (summary.rules[rule_id] as Record<typeof side, number>)[side]++
      summary.subjects++
      summary.events += events
      summary.different += differences.length
      summary.subjects_affected += Math.sign(differences.length)
      progress(summary.subjects, Math.max(total, summary.subjects))
      if (listed.length < DIFFERENCES_AT_ONCE && !(isStarved && summary.subjects % PEOPLE_WHEN_STARVED === 0))
        continue
      yield { differences: listed, summary, after: key }
      listed = []
    }
  }
  yield { differences: listed, summary, after: undefined }
}

export const SIMULATION = streamedQuestion('simulation', simulate)
