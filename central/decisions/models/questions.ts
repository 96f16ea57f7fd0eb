import type { Bundle } from '../../../contracts/bundle.ts'
import type { Artifact } from '../../../contracts/models/artifact.ts'
import type { Trainable } from '../../../contracts/models/model.ts'
import { type QuestionContext, question } from '../../storage/questions/question.ts'
import { recentExamples, type SamplingContext, trainingExamples } from './examples.ts'
import { driftOf } from './learning/drift.ts'
import { fit } from './learning/fit.ts'
import { seeded } from './learning/random.ts'

export interface ModelQuery {
  bundle: Bundle
  key: string
  seed: number
  now: number
}

function samplingOf(context: QuestionContext, { bundle, key, seed, now }: ModelQuery): SamplingContext {
  return { ...context, bundle, now, model: bundle.models.get(key) as Trainable, random: seeded(seed) }
}

export const TRAINING = question(
  'training',
  async (context, query: ModelQuery) => {
    const sampling = samplingOf(context, query)
    const { scale, inputs, targets } = sampling.model.learning
    const examples = await trainingExamples(sampling)
    await context.endSnapshot()
    const dataset = { scale, inputs, outputs: targets.map(({ name }) => name), examples }
    return fit(dataset, query.seed, (done, total) => context.progress(done, total, 'fitting'))
  },
  { isAggregate: true },
)

export const DRIFT = question(
  'drift',
  async (context, query: ModelQuery) => {
    const sampling = samplingOf(context, query)
    return driftOf(sampling.model.trained?.artifact as Artifact, await recentExamples(sampling))
  },
  { isAggregate: true },
)
