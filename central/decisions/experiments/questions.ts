import { randomInt } from 'node:crypto'
import type { Experiment } from '../../../contracts/experiments/experiment.ts'
import type { ExperimentResults } from '../../../protocols/admin/experiments.ts'
import { type PopulationScope, populationQuestion } from '../../events/features/people-pages.ts'
import { type ExperimentOutcomes, gatherOutcomes } from './outcomes.ts'
import { resultsOf } from './results.ts'
import { nextWeights } from './statistics/bandit.ts'

/** What a periodic analysis has found. */
export interface Analysis {
  results: ExperimentResults
  /** How many people have been exposed, exactly. */
  exposed: number
  /** The weights that a bandit should have next, if it can tell. */
  weights: number[] | undefined
}

export function analysisOf(experiment: Experiment, outcomes: ExperimentOutcomes): Analysis {
  const { method, split, primary } = experiment
  const exposed = outcomes.exposed.reduce((sum, people) => sum + people)
  const results = resultsOf(experiment, outcomes)
  if (method === 'hash_split' || !split.bounds) return { results, exposed, weights: undefined }
  const bandit = { method, variants: split.variants.length, bounds: split.bounds, sign: primary.sign }
  return { results, exposed, weights: nextWeights(outcomes.primary.moments, bandit, randomInt(1, 2 ** 31)) }
}

/** Declares a question about an experiment, which is given by its id. */
const experimentQuestion = <Answer>(
  name: string,
  conclude: (experiment: Experiment, outcomes: ExperimentOutcomes) => Answer,
) =>
  populationQuestion(name, async (scope: PopulationScope, id: string) => {
    const experiment = scope.bundle.experiments.get(id) as Experiment
    return conclude(experiment, await gatherOutcomes(scope, experiment))
  })

export const EXPERIMENT_RESULTS = experimentQuestion('experiment results', resultsOf)
export const EXPERIMENT_ANALYSIS = experimentQuestion('experiment analysis', analysisOf)
