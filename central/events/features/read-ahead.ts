import type { Bundle } from '../../../contracts/bundle.ts'
import { readByKeys } from '../../people/subjects/subjects.ts'
import type { Database, Transaction } from '../../storage/db/database.ts'
import { question } from '../../storage/questions/question.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { featuresAt, type ReadAhead, readAheadOf } from './store.ts'

interface Wanted {
  bundle: Bundle
  keys: number[]
  now: number
}

export const FEATURES_NOW = question(
  'features now',
  async ({ tx }, { bundle, keys, now }: Wanted) => {
    const found = await featuresAt(tx, bundle, [...(await readByKeys(tx, keys)).values()], now)
    return new Map(
      found.map(({ of, features, subject }) => [
        of.key,
        { consent: of.consent.serialise(), values: { features, subject } },
      ]),
    )
  },
  { needsPrimary: true, isUrgent: true },
)

class NotReadYet extends Error {
  constructor(readonly wanted: Wanted) {
    super('a long history must be read first')
  }
}

/**
 * Runs a transaction that calls `featuresAt`. If that would read a long history under the lock, the transaction is
 * rolled back, the history is read from a snapshot, and `work` runs once more. So `work` must change nothing outside
 * the database before that call. The snapshot's values are used only if the person's consent is still the same.
 */
export async function transactionWithFeatures<T>(
  { database, questions }: { database: Database; questions: Questions },
  work: (tx: Transaction) => Promise<T>,
): Promise<T> {
  const attempt = (readAhead: ReadAhead): Promise<T> =>
    database.transaction((shared) => {
      const tx = { ...shared }
      readAheadOf.set(tx, readAhead)
      return work(tx)
    })
  try {
    return await attempt((bundle, subjects, now) => {
      throw new NotReadYet({ bundle, keys: subjects.map(({ key }) => key), now })
    })
  } catch (error) {
    if (!(error instanceof NotReadYet)) throw error
    const read = await questions.ask(FEATURES_NOW, error.wanted)
    return attempt(
      ({ id }, subjects) =>
        new Map(
          subjects.flatMap(({ key, consent }) => {
            const found = id === error.wanted.bundle.id ? read.get(key) : undefined
            return found?.consent === consent.serialise() ? [[key, found.values]] : []
          }),
        ),
    )
  }
}
