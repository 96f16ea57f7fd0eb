import { type Experiment, finalAt } from '../../../contracts/experiments/experiment.ts'
import { EXPOSURE_LIFETIME } from '../../../contracts/privacy/lifetimes.ts'
import { DAY, MINUTE } from '../../../protocols/time.ts'
import { type AuditEntry, appendRecords, metaEntry } from '../../audit/log.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { setExperimentPause, weightsAt } from './assignments/controls.ts'
import { banditWeights, exposures } from './assignments/tables.ts'
import { describeBreach } from './guardrails.ts'
import type { Analysis } from './questions.ts'
import { analyses, storedResults } from './tables.ts'

// Claims and records the periodic analyses of an experiment, safely with any number of replicas.

const ANALYSIS_INTERVAL = 15 * MINUTE
/**
 * An analysis reads everyone's events, so a large experiment waits this many times as long as its last
 * analysis took.
 */
const PAUSE_FACTOR = 10

/**
 * Variants are compared among people who had the same weights, so each set of weights must apply to at least
 * this many.
 */
const MIN_PER_WEIGHTS = 100

/**
 * Claims the next analysis, which goes to whichever replica moves `next_at`. If none is due, it returns when
 * to ask again.
 */
export async function claimAnalysis(
  tx: Transaction,
  experiment: Experiment,
  now: number,
): Promise<number | 'claimed'> {
  const { run, id, split } = experiment
  await tx.exclusive(`experiment ${run}`)
  const [found] = await tx.find(analyses, ['run'], [[run]])
  // An analysis dated by a fast clock would leave the guardrails unchecked until that time, so it is ignored
  // as long as it can be redone.
  const last =
    found && found.looked_at > now + ANALYSIS_INTERVAL && found.forget_at !== null ? undefined : found
  if (now >= finalAt(experiment) && storedResults(last)?.is_final) return now + DAY
  if (last && now < last.next_at) return last.next_at
  const neededUntil = Math.max(split.ends_at + EXPOSURE_LIFETIME, finalAt(experiment), now + DAY)
  // Each analysis postpones `forget_at`, so the exposures of an experiment that has left the bundle are
  // deleted without waiting for its planned end.
  const forget_at = Math.min(neededUntil, now + EXPOSURE_LIFETIME)
  await tx.insert(
    analyses,
    [
      {
        run,
        id,
        results: last?.results ?? null,
        looked_at: now,
        next_at: now + ANALYSIS_INTERVAL,
        forget_at,
      },
    ],
    'replace',
  )
  return 'claimed'
}

async function reweigh(
  tx: Transaction,
  experiment: Experiment,
  { exposed, weights }: Analysis,
  now: number,
): Promise<AuditEntry[]> {
  const { id, run, split } = experiment
  if (!weights || now >= split.ends_at) return []
  const last = await weightsAt(tx, run)
  if (last && Math.abs(exposed - last.exposed) < MIN_PER_WEIGHTS) return []
  if (JSON.stringify(weights) === last?.weights) return []
  await tx.insert(banditWeights, [{ run, since: now, weights: JSON.stringify(weights), exposed }], 'replace')
  return [metaEntry('experiment_reweighted', now, { experiment_id: id, variants: split.variants, weights })]
}

/** Stores an analysis's results and acts on them, unless another replica has stored a newer analysis. */
export async function recordAnalysis(
  tx: Transaction,
  experiment: Experiment,
  found: Analysis,
  { now, tookMs }: { now: number; tookMs: number },
): Promise<void> {
  const { id, run, split } = experiment
  const { results } = found
  const asOf = Date.parse(results.as_of)
  await tx.exclusive(`experiment ${run}`)
  const [analysis] = await tx.find(analyses, ['run'], [[run]])
  const stored = storedResults(analysis)
  if (stored && (Date.parse(stored.as_of) > asOf || (stored.is_final && results.is_final))) return
  const next_at = asOf + Math.max(ANALYSIS_INTERVAL, Math.round(PAUSE_FACTOR * tookMs))
  const update = tx.on(analyses).updateTable('experiment_looks').where('run', '=', run)
  await update.set({ results: JSON.stringify(results), looked_at: asOf, next_at }).execute()
  const breach = results.guardrails.find(({ is_breached }) => is_breached)
  if (breach && now < split.ends_at) {
    const reason = `guardrail: ${describeBreach(breach)}`
    await setExperimentPause(tx, { kind: 'experiment', id, isPaused: true, reason, actor: null }, now)
  } else if (results.is_final) {
    const { verdict, winner, exposed, metrics } = results
    await appendRecords(tx, [
      metaEntry('experiment_concluded', now, {
        experiment_id: id,
        verdict,
        winner,
        exposed,
        primary: metrics[0],
      }),
    ])
  } else await appendRecords(tx, await reweigh(tx, experiment, found, now))
}

/**
 * Deletes the exposures of runs that are past `forget_at`, including those of experiments that have left the
 * bundle.
 */
export async function forgetOldRuns(tx: Transaction, now: number): Promise<void> {
  const due = tx
    .on(analyses)
    .updateTable('experiment_looks')
    .set({ forget_at: null })
    .where('forget_at', '<', now)
  const runs = await due.returning('run').execute()
  await tx.remove(
    exposures,
    ['run'],
    runs.map(({ run }) => [run]),
  )
}
