import { randomInt } from 'node:crypto'
import type { Bundle } from '../../contracts/bundle.ts'
import type { Experiment } from '../../contracts/experiments/experiment.ts'
import { Job } from '../../dht/job.ts'
import { messageOf } from '../../protocols/errors.ts'
import { DAY, MINUTE } from '../../protocols/time.ts'
import { switchPause, weightsAt } from '../assignments/controls.ts'
import { banditWeights, exposures } from '../assignments/tables.ts'
import { type AuditEntry, appendRecords, metaEntry } from '../audit/log.ts'
import type { Transaction } from '../db/database.ts'
import { POLL_MS, type Unasked } from '../decisions/scheduler.ts'
import { describeBreach } from './guardrails.ts'
import { gatherOutcomes, type Outcomes } from './outcomes.ts'
import { finalAt, type Results, resultsOf } from './results.ts'
import { nextWeights } from './statistics/bandit.ts'
import { looks, storedResults } from './tables.ts'

const LOOK_EVERY = 15 * MINUTE
const EXPOSURES_KEPT = 90 * DAY

/** Variants are compared among people who had the same weights, so each set of weights must get enough of them. */
const MIN_PER_WEIGHTS = 100

/** Whichever replica moves `next_at` takes the look. Otherwise it learns when to ask again. */
async function claimLook(tx: Transaction, experiment: Experiment, now: number): Promise<number | 'claimed'> {
  const { run, id, split } = experiment
  await tx.exclusive(`experiment ${run}`)
  const [last] = await tx.find(looks, ['run'], [[run]])
  if (now >= finalAt(experiment) && storedResults(last)?.is_final) return now + DAY
  if (last && now < last.next_at) return last.next_at
  const forget_at = Math.max(split.ends_at + EXPOSURES_KEPT, finalAt(experiment), now + DAY)
  await tx.insert(
    looks,
    [{ run, id, results: last?.results ?? null, next_at: now + LOOK_EVERY, forget_at }],
    'replace',
  )
  return 'claimed'
}

async function reweigh(
  tx: Transaction,
  experiment: Experiment,
  outcomes: Outcomes,
  now: number,
): Promise<AuditEntry[]> {
  const { id, run, method, split, primary } = experiment
  if (method === 'hash_split' || !split.bounds || now >= split.ends_at) return []
  const last = await weightsAt(tx, run)
  const exposed = outcomes.exposed.reduce((sum, people) => sum + people)
  if (last && Math.abs(exposed - last.exposed) < MIN_PER_WEIGHTS) return []
  const bandit = { method, variants: split.variants.length, bounds: split.bounds, sign: primary.sign }
  const weights = nextWeights(outcomes.primary.tally, bandit, randomInt(1, 2 ** 31))
  if (!weights || JSON.stringify(weights) === last?.weights) return []
  await tx.insert(banditWeights, [{ run, since: now, weights: JSON.stringify(weights), exposed }], 'replace')
  return [metaEntry('experiment_reweighted', now, { experiment_id: id, variants: split.variants, weights })]
}

async function actOn(
  tx: Transaction,
  experiment: Experiment,
  outcomes: Outcomes,
  results: Results,
  now: number,
): Promise<void> {
  const { id, run, split } = experiment
  const update = tx.on(looks).updateTable('experiment_looks').where('run', '=', run)
  await update.set({ results: JSON.stringify(results) }).execute()
  const breach = results.guardrails.find(({ is_breached }) => is_breached)
  if (breach && now < split.ends_at) {
    const reason = `guardrail: ${describeBreach(breach)}`
    await switchPause(tx, { kind: 'experiment', id, isPaused: true, reason, actor: null }, now)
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
  } else await appendRecords(tx, await reweigh(tx, experiment, outcomes, now))
}

/** This also finds the runs of experiments that have left the bundle. */
async function forgetOldRuns(tx: Transaction, now: number): Promise<void> {
  const due = tx
    .on(looks)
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

/** Looks at each experiment every quarter of an hour: stops it at a breach, moves a bandit, and concludes it. */
export class Watch {
  /** The last error, until a pass succeeds again. Meanwhile no guardrail is watched. */
  failure: string | undefined
  /** By bundle and run, when to ask the database again. */
  readonly #rests = new Map<string, number>()
  /** The runs whose look this replica claimed and did not finish. */
  readonly #owed = new Set<string>()
  #forgetsAt = -Infinity
  readonly #job: Job

  constructor(private readonly init: Unasked) {
    this.#job = new Job(
      (signal) => this.#pass(signal),
      (error) => {
        this.failure = messageOf(error) || String(error)
        init.log.error({ error: this.failure }, 'cannot look at the experiments')
      },
      MINUTE,
    )
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  async #pass(signal: AbortSignal): Promise<number> {
    const { database, channels, bundleOf, mayAct, clock } = this.init
    if (!mayAct()) return POLL_MS
    for (const channel of channels) {
      const bundle = await bundleOf(channel, clock())
      for (const experiment of bundle?.experiments.values() ?? [])
        await this.#look(bundle as Bundle, experiment, signal)
    }
    if (clock() >= this.#forgetsAt) {
      await database.transaction((tx) => forgetOldRuns(tx, clock()))
      this.#forgetsAt = clock() + DAY
    }
    this.failure = undefined
    return POLL_MS
  }

  async #look(bundle: Bundle, experiment: Experiment, signal: AbortSignal): Promise<void> {
    const { database, clock } = this.init
    const [key, now] = [`${bundle.id} ${experiment.run}`, clock()]
    if (experiment.isDraft || now < (this.#rests.get(key) ?? experiment.split.starts_at)) return
    const claim = this.#owed.has(key)
      ? 'claimed'
      : await database.transaction((tx) => claimLook(tx, experiment, now))
    if (claim !== 'claimed') return void this.#rests.set(key, claim)
    this.#owed.add(key)
    const outcomes = await gatherOutcomes(database, { bundle, experiment, now, signal })
    const results = resultsOf(experiment, outcomes)
    await database.transaction((tx) => actOn(tx, experiment, outcomes, results, clock()))
    this.#owed.delete(key)
  }
}
