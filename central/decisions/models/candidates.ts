import type { Trainable } from '../../../contracts/models/model.ts'
import { canonicalText, idOf } from '../../../protocols/canonical.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Core } from '../../core.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { documentOf } from './document.ts'
import { TRAINING } from './questions.ts'
import { candidates } from './tables.ts'
import type { Trainer, TrainerRequest } from './trainer.ts'

const KEPT = 5

export type CandidateModel = Row<typeof candidates>
export type TrainingCause = 'request' | 'drift' | 'erasure'

export type Training = Pick<Core, 'database' | 'blocker'> & { trainer: Trainer }

/** Returns a model's candidates, the newest first. */
export async function candidatesOf(tx: Transaction, key: string): Promise<CandidateModel[]> {
  const rows = await tx.find(candidates, ['model'], [[key]])
  return rows.sort((a, b) => b.trained_at - a.trained_at || (a.id < b.id ? -1 : 1))
}

/**
 * Trains and stores a candidate. It is dated when reading began, so that an erasure during training counts as
 * later than it.
 */
export async function trainCandidate(
  { database, blocker, trainer }: Training,
  model: Trainable,
  cause: TrainingCause,
  request: Omit<TrainerRequest, 'key'>,
): Promise<CandidateModel> {
  const { key } = model
  const { seed, now } = request
  const document = documentOf(model, await trainer.run(TRAINING, { ...request, key }), {
    source: 'central',
    seed,
    now,
  })
  requireRecording({ blocker })
  const id = idOf(document)
  const definition = model.learning.fingerprint
  const candidate = { id, model: key, definition, trained_at: now, cause, document: canonicalText(document) }
  await database.transaction(async (tx) => {
    const others = (await candidatesOf(tx, key)).filter((each) => each.id !== id)
    await tx.remove(
      candidates,
      ['id'],
      others.slice(KEPT - 1).map((each) => [each.id]),
    )
    await tx.insert(candidates, [candidate], 'keep')
    await appendRecords(tx, [metaEntry('model_trained', now, { model: key, artifact: id, cause })])
  })
  return candidate
}
