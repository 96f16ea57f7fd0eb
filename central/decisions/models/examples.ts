import type { Bundle } from '../../../contracts/bundle.ts'
import type { Experiment } from '../../../contracts/experiments/experiment.ts'
import type { Trainable } from '../../../contracts/models/model.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import { suggestion } from '../../../policy/catalog.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { DAY } from '../../../protocols/time.ts'
import { EventReader } from '../../events/features/event-reader.ts'
import type { PastEvent } from '../../events/features/events.ts'
import {
  type Person,
  type PopulationScope,
  peoplePages,
  remaindersOf,
} from '../../events/features/people-pages.ts'
import { permissionsUnder } from '../../events/features/permissions.ts'
import type { Remainder } from '../../events/features/remainders.ts'
import { RunningFeatures } from '../../events/features/running.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { loadGaps } from '../authoring/history.ts'
import { exposures } from '../experiments/assignments/tables.ts'
import { collectedSince, reachOf } from './history.ts'
import { CONTROL, type Example, MAX_EXAMPLES } from './learning/fit.ts'
import type { Random } from './learning/random.ts'
import { eventPoint, pointAt, randomPoint, type SamplePoint, type SamplingPeriod } from './sample-points.ts'

/** Training uses this much of the past, and drift is measured over the most recent span. */
const TRAINING_SPAN = 90 * DAY
const RECENT_SPAN = 14 * DAY

export interface SamplingContext extends PopulationScope {
  model: Trainable
  random: Random
}

/**
 * Returns the experiment that an uplift model learns from. Only a fixed split is a fair comparison, because a
 * bandit's weights follow the outcomes and change with time.
 */
function experimentOf(
  { experiments }: Bundle,
  { key, learning: { trial, targets } }: Trainable,
): Experiment | undefined {
  if (!trial) return undefined
  const refuse = (message: string): PulseError =>
    new PulseError('no_trial', `${key} cannot be trained: ${message}`)
  const experiment = experiments.get(trial.experiment)
  if (!experiment)
    throw refuse(
      `the bundle has no experiment ${trial.experiment}${suggestion(trial.experiment, [...experiments.keys()])}`,
    )
  if (experiment.method !== 'hash_split')
    throw refuse(`${experiment.id} is a bandit; uplift needs a fixed split`)
  const { variants } = experiment.split
  const stray = [trial.control, ...targets.map(({ variant = '' }) => variant)].find(
    (name) => !variants.includes(name),
  )
  if (stray !== undefined)
    throw refuse(`${experiment.id} has no variant ${stray}${suggestion(stray, variants)}`)
  return experiment
}

type ChosenPoint = SamplePoint & Pick<Example, 'arm'>

/**
 * Returns a function that picks the sample point for each subject of a page, if they have one in the period.
 */
async function chooser(
  tx: Transaction,
  { bundle, model: { learning }, random }: SamplingContext,
  period: SamplingPeriod,
  page: Person[],
): Promise<(subject: Person, history: PastEvent[]) => ChosenPoint | undefined> {
  const { trial, targets, atEvent } = learning
  if (!trial) {
    const type = atEvent && bundle.events.get(atEvent)?.storedName
    return (_, history) =>
      type ? eventPoint(history, period, random(), type) : randomPoint(history, period, random())
  }
  const run = bundle.experiments.get(trial.experiment)?.run ?? ''
  const rows = await tx.find(
    exposures,
    ['run', 'subject'],
    page.map(({ key }) => [run, key]),
  )
  const exposed = new Map(rows.map((row) => [row.subject, row]))
  return ({ key }, history) => {
    const { variant, exposed_at = Infinity } = exposed.get(key) ?? {}
    const treatment = targets.findIndex((target) => target.variant === variant)
    if (exposed_at < period.from || exposed_at > period.until || (treatment < 0 && variant !== trial.control))
      return undefined
    return { ...pointAt(history, exposed_at), arm: treatment < 0 ? CONTROL : treatment }
  }
}

/**
 * Returns one example for each consenting person who has a sample point in the period. Beyond the limit, it
 * returns a uniform sample of them.
 */
async function examplesIn(context: SamplingContext, period: SamplingPeriod): Promise<Example[]> {
  const { tx, bundle, model, random } = context
  const { inputs, targets, horizonMs, windowMs } = model.learning
  const named = (names: readonly string[]): Purpose[] =>
    [...new Set(names)].map((name) => bundle.purposes.get(name) as Purpose)
  const collecting = named(
    [...inputs, ...targets.map(({ counts }) => counts)].flatMap(({ purposes }) => purposes),
  )
  const required = [...named(model.purposes), ...collecting]
  const permit = permissionsUnder(bundle)
  const gaps = await loadGaps(tx, bundle)
  // Any event shows that a person was active, so the times of all are read.
  const events = await EventReader.openAll(tx, [...bundle.aggregates, ...targets.map(({ counts }) => counts)])

  const exampleOf = (
    { consent }: Person,
    history: PastEvent[],
    remainder: Remainder | undefined,
    { time, seen, arm }: ChosenPoint,
  ): Example => {
    const { allows } = permit(consent)
    const running = new RunningFeatures(bundle, undefined)
    running.history = history.slice(0, seen)
    running.remainder = remainder
    running.advance(time)
    running.backfill(allows)
    const evidence = { now: time, ...running.read(allows, gaps) }
    const end = time + horizonMs
    const later = history
      .slice(seen)
      .filter(({ emittedAt }) => emittedAt > end - windowMs && emittedAt <= end)
    const happened = targets.map(({ counts }) => later.some((event) => counts.observe(event) !== undefined))
    const labels = happened.map((has) => Number(model.kind === 'churn' ? !has : has))
    return { cells: inputs.map((input) => input.read(evidence)), labels, arm }
  }

  const examples: Example[] = []
  let found = 0
  for await (const page of peoplePages(context, { needsConsentTimes: true })) {
    const consenting = page.filter(({ consent }) => required.every((purpose) => consent.holds(purpose)))
    const histories = await events.ofPage(consenting, -Infinity, period.until + horizonMs)
    const choose = await chooser(tx, context, period, consenting)
    const remainders = await remaindersOf(tx, consenting, bundle.aggregates)
    for (const subject of consenting) {
      const history = histories.of(subject.key)
      const point = choose(subject, history)
      // Before a person consented nothing was collected, which must not be taken for nothing having happened.
      if (!point || !collecting.every((purpose) => subject.consent.holds(purpose, point.time))) continue
      const slot = found++ < MAX_EXAMPLES ? examples.length : Math.floor(random() * found)
      if (slot < MAX_EXAMPLES)
        examples[slot] = exampleOf(subject, history, remainders.get(subject.key), point)
    }
  }
  return examples
}

function trainingPeriod({ model, now }: SamplingContext, reachMs: number, since: number): SamplingPeriod {
  const until = now - model.learning.horizonMs
  return { from: Math.max(now - reachMs, until - TRAINING_SPAN, since), until }
}

/** Returns examples of people at times whose outcome window has closed. */
export async function trainingExamples(context: SamplingContext): Promise<Example[]> {
  const { tx, bundle, model, now } = context
  const { learning } = model
  const { reachMs, event } = reachOf(bundle, learning)
  if (reachMs <= learning.horizonMs) {
    const days = Math.floor((learning.horizonMs - reachMs) / DAY) + 1
    const remedy = `raise its retention_days by ${days} or more, or shorten the horizon or the inputs' windows`
    throw new PulseError(
      'short_retention',
      `${event} is deleted too soon for ${model.key} to learn from; ${remedy}`,
    )
  }
  const until = now - learning.horizonMs
  if (experimentOf(bundle, model)) return examplesIn(context, { from: now - reachMs, until })
  const since = await collectedSince(tx, learning)
  if (since > until) {
    const message = `${model.key} predicts ${learning.horizonMs / DAY} days ahead, and not all of its outcomes have been collected for that long`
    throw new PulseError('short_history', `${message}; wait, or import earlier events`)
  }
  return examplesIn(context, trainingPeriod(context, reachMs, since))
}

/** Returns examples of people as the model sees them now. Their labels mean nothing yet. */
export async function recentExamples(context: SamplingContext): Promise<Example[]> {
  const { tx, bundle, model, now } = context
  const { learning } = model
  const { reachMs } = reachOf(bundle, learning)
  let spanMs = Math.min(RECENT_SPAN, reachMs)
  // Frequent customers make up more of those who have the event in a short period than in a long one. That
  // would look like drift, so the period is as long as that of training.
  if (learning.atEvent) {
    const since = await collectedSince(tx, learning)
    const { from, until } = trainingPeriod(context, reachMs, since)
    spanMs = Math.max(spanMs, until - from)
  }
  return examplesIn(context, { from: now - spanMs, until: now })
}
