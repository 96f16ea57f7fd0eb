import type { Bundle } from '../../../contracts/bundle.ts'
import { finalAt } from '../../../contracts/experiments/experiment.ts'
import { suggestion } from '../../../policy/catalog.ts'
import type { ExperimentReport } from '../../../protocols/admin/experiments.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { instant } from '../../../protocols/time.ts'
import type { Database } from '../../storage/db/database.ts'
import type { AskOptions, Questions } from '../../storage/questions/questions.ts'
import { banditWeights } from './assignments/tables.ts'
import { overviewOf } from './overview.ts'
import { EXPERIMENT_RESULTS } from './questions.ts'
import { analyses, storedResults } from './tables.ts'

export function notFound({ experiments, flags }: Bundle, id: string): PulseError {
  if (flags.has(id)) return new PulseError('not_found', `${id} is a flag, and a flag has no results`)
  const known = [...experiments.keys(), ...flags.keys()]
  return new PulseError('not_found', `there is no experiment or flag ${id}${suggestion(id, known)}`)
}

interface ReportQuery {
  bundle: Bundle
  id: string
  now: number
  isCached?: boolean
}

/**
 * Builds an experiment's report. It computes the results afresh, unless they are final or the caller accepts
 * central's latest analysis.
 */
export async function reportOn(
  { database, questions }: { database: Database; questions: Questions },
  { bundle, id, now, isCached }: ReportQuery,
  options: AskOptions,
): Promise<ExperimentReport> {
  const experiment = bundle.experiments.get(id)
  const { analysis, changes, overview } = await database.transaction(async (tx) => {
    const runs = (await tx.find(analyses, ['id'], [[id]])).sort((a, b) => b.next_at - a.next_at)
    const analysis = runs.find(({ run }) => run === (experiment?.run ?? run))
    const changes = await tx.find(banditWeights, ['run'], analysis ? [[analysis.run]] : [])
    return { analysis, changes, overview: await overviewOf(tx, bundle, now) }
  })
  let results = storedResults(analysis)
  if (experiment && !(results && (isCached || (results.is_final && now >= finalAt(experiment)))))
    results = await questions.ask(EXPERIMENT_RESULTS, { bundle, now, asked: id }, options)
  if (!results) throw notFound(bundle, id)
  return {
    id,
    experiment: overview.experiments.find((each) => each.id === id) ?? null,
    ...results,
    weights: changes
      .sort((a, b) => a.since - b.since)
      .map(({ since, weights }) => ({ since: instant(since), weights: JSON.parse(weights) })),
  }
}
