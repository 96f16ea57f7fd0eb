import { decisionsDrawingOn, eraseInputsOf } from '../../decisions/engine/revoked-inputs.ts'
import { lockByKeys } from '../../people/subjects/subjects.ts'
import { type Database, PAGE_ROWS, type Transaction } from '../../storage/db/database.ts'
import { question } from '../../storage/questions/question.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { isRevoked, LONG_HISTORY, type PendingRevocation } from '../features/backlog.ts'
import { removeEvents } from '../features/events.ts'
import { cursorAt, type EventCursor, eventsAfter, laterThan } from '../features/long-history.ts'
import { NO_LAYER } from '../features/running.ts'
import { readFeatures, saveFeatures } from '../features/store.ts'

export const REVOKED_DECISIONS = question(
  'revoked decisions',
  ({ tx }, { subject, purpose }: { subject: number; purpose: string }) =>
    decisionsDrawingOn(tx, subject, purpose),
  { needsPrimary: true, isUrgent: true },
)

/**
 * Deletes what a large subject's revocation has left, and then takes it out of their backlog. It yields after each
 * transaction. Doing it again, or on two replicas at once, does no harm.
 */
export async function* finishRevocation(
  { database, questions }: { database: Database; questions: Questions },
  subject: number,
  revocation: PendingRevocation,
): AsyncGenerator<void, void> {
  const { id, purpose } = revocation
  const locked = <T>(work: (tx: Transaction) => Promise<T>): Promise<T | undefined> =>
    database.transaction(async (tx) =>
      (await lockByKeys(tx, [subject])).has(subject) ? work(tx) : undefined,
    )

  for (let cursor: EventCursor | undefined = laterThan(Number.MIN_SAFE_INTEGER); cursor; yield) {
    const start: EventCursor = cursor
    cursor = await locked(async (tx) => {
      const page = await eventsAfter(tx, subject, start)
      await removeEvents(
        tx,
        page.filter((row) => isRevoked({ revoked: [revocation] }, row)),
      )
      const last = page[LONG_HISTORY - 1]
      return last && cursorAt(last)
    })
  }
  for (const ids = await questions.ask(REVOKED_DECISIONS, { subject, purpose }); ids.length > 0; yield) {
    const page = ids.splice(0, PAGE_ROWS)
    await locked((tx) => eraseInputsOf(tx, page, purpose))
  }
  await locked(async (tx) => {
    const loaded = await readFeatures(tx, NO_LAYER, [subject])
    const backlog = loaded.get(subject)?.backlog
    if (!backlog) return
    backlog.revoked = backlog.revoked.filter((each) => each.id !== id)
    await saveFeatures(tx, loaded)
  })
}
