import type { Bundle } from '../../../contracts/bundle.ts'
import type { Trainable } from '../../../contracts/models/model.ts'
import type { Problem } from '../../../daemon/role.ts'
import type { MeasuredDrift, ModelReport } from '../../../protocols/admin/models.ts'
import { messageOf } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { DAY, HOUR, instant, MINUTE } from '../../../protocols/time.ts'
import type { Core } from '../../core.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { POLL_MS } from '../engine/scheduler.ts'
import { type Training, type TrainingCause, trainCandidate } from './candidates.ts'
import { DRIFT } from './questions.ts'
import { erasedSince, modelStatusOf, warningsOf } from './status.ts'
import { checks } from './tables.ts'

/** After this long, another replica takes over the check of one that died. */
const CLAIM_DURATION = 2 * HOUR
/** Labels lag by the horizon, so retraining the next day would learn nothing new about a drift. */
const DRIFT_RETRAIN_DELAY = 7 * DAY

type ModelMonitorInit = Training & Pick<Core, 'channels' | 'bundleOf' | 'mayAct' | 'config' | 'clock' | 'log'>

async function claim(tx: Transaction, artifact: string, now: number): Promise<boolean> {
  await tx.exclusive('model checks')
  const [last = { artifact, due_at: now, drift: null, failure: null }] = await tx.find(
    checks,
    ['artifact'],
    [[artifact]],
  )
  // A check that is due more than two days ahead was dated by a wrong clock.
  if (last.due_at > now && last.due_at <= now + 2 * DAY) return false
  await tx.insert(checks, [{ ...last, due_at: now + CLAIM_DURATION }], 'replace')
  return true
}

/** Returns a reason to retrain, unless a candidate that already addresses it is waiting. */
async function causeOf(
  tx: Transaction,
  model: Trainable,
  drift: MeasuredDrift,
  now: number,
): Promise<TrainingCause | undefined> {
  const { live, candidates } = await modelStatusOf(tx, model)
  const { trained_at } = candidates[0] ?? (live as ModelReport)
  if ((await erasedSince(tx, trained_at)) > 0) return 'erasure'
  return drift.drifted.length > 0 && now - Date.parse(trained_at) >= DRIFT_RETRAIN_DELAY ? 'drift' : undefined
}

/**
 * Checks each live model once a day, on one replica, and trains a candidate if necessary. It never changes
 * what is live.
 */
export class ModelMonitor {
  warnings: Problem[] = []
  readonly job: Job
  #lastPassKey = ''

  constructor(private readonly init: ModelMonitorInit) {
    const onError = (error: unknown): void =>
      init.log.error({ error: messageOf(error) }, 'cannot check the models')
    this.job = new Job((signal) => this.#pass(signal), onError, MINUTE)
  }

  /** Makes the next pass recompute the warnings without waiting for the next minute. */
  refresh(): void {
    this.#lastPassKey = ''
  }

  async #pass(signal: AbortSignal): Promise<number> {
    const { database, channels, bundleOf, mayAct, clock } = this.init
    const now = clock()
    const bundles = (await Promise.all(channels.map((channel) => bundleOf(channel, now)))).flatMap(
      (each) => each ?? [],
    )
    const passKey = [Math.floor(now / MINUTE), mayAct(), ...bundles.map(({ id }) => id)].join()
    if (passKey === this.#lastPassKey) return POLL_MS
    this.#lastPassKey = passKey
    const warnings: Problem[] = []
    for (const bundle of bundles) {
      for (const model of bundle.models.values()) {
        const id = mayAct() && model.trained?.id
        if (id && (await database.transaction((tx) => claim(tx, id, clock()))))
          await this.#check(bundle, model as Trainable, id, signal)
        warnings.push(...warningsOf(await database.transaction((tx) => modelStatusOf(tx, model))))
      }
    }
    this.warnings = warnings
    return POLL_MS
  }

  async #check(bundle: Bundle, model: Trainable, artifact: string, signal: AbortSignal): Promise<void> {
    const { database, trainer, config, clock, log } = this.init
    const { retrain, drift_threshold } = config.models
    const now = clock()
    const request = { bundle, seed: model.trained?.artifact.seed ?? 0, now, signal }
    let [drift, failure]: [MeasuredDrift | null, string | null] = [null, null]
    try {
      const found = await trainer.run(DRIFT, { ...request, key: model.key })
      const drifted = found.inputs.flatMap(({ input, psi }) => (psi > drift_threshold ? input : []))
      const measured = { measured_at: instant(now), drifted, ...found }
      drift = measured
      const cause = retrain && (await database.transaction((tx) => causeOf(tx, model, measured, now)))
      if (cause) {
        const { id } = await trainCandidate(this.init, model, cause, { ...request, now: clock() })
        log.info({ model: model.key, candidate: id, cause }, 'trained a candidate for the signers')
      }
    } catch (error) {
      if (!signal.aborted) failure = messageOf(error)
    }
    // A check that a shutdown cut short is due again at once.
    const due_at = signal.aborted ? now : now + DAY
    const row = { artifact, due_at, drift: drift && JSON.stringify(drift), failure }
    await database.transaction((tx) => tx.insert(checks, [row], 'replace'))
  }
}
