import { recheckCohorts } from '../../actions/cohort-members.ts'
import { noteDeletions } from '../../events/features/deletions.ts'
import { NO_LAYER } from '../../events/features/running.ts'
import { readFeatures, saveFeatures } from '../../events/features/store.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { RefusalEntry } from '../identity/journal.ts'
import { type MergeRow, mergesInto } from '../subjects/merges.ts'
import { type ConsentChangeRow, REAL, type Subject, saveConsent } from '../subjects/subjects.ts'

/** No service's source can have this name. */
const SOURCE = '(merge)'

/**
 * Applies to a locked subject the refusals that were given under another id. Unlike a revocation it deletes nothing,
 * since whoever refused may not have been the one whose history this is.
 */
export async function inheritRefusals(
  tx: Transaction,
  subject: Subject,
  refusals: { purpose: string; time: number }[],
  now: number,
): Promise<void> {
  const inherited = refusals.filter(({ purpose, time }) => subject.consent.inherit(purpose, time))
  if (inherited.length === 0) return
  const loaded = await readFeatures(tx, NO_LAYER, [subject.key])
  const { arrivals: arrival = 0, remainders } = loaded.get(subject.key) ?? {}
  const changes = inherited.map(({ purpose, time }): ConsentChangeRow => {
    const times = { changed_at: time, recorded_at: now, arrival }
    return {
      subject: subject.key,
      purpose,
      change: 'revoke',
      change_id: `merge:${time}`,
      source: SOURCE,
      ...times,
    }
  })
  await saveConsent(tx, [subject], changes)
  await recheckCohorts(tx, [subject.key])
  // A warehouse must stop processing too, which it can do only by deleting its copy.
  await noteDeletions(
    tx,
    (subject.sandbox === REAL ? inherited : []).map(({ purpose }) => ({
      reason: 'revocation',
      subject_id: subject.id,
      subject_key: subject.key,
      purpose,
    })),
  )
  remainders?.hold()
  if (remainders) await saveFeatures(tx, loaded)
}

/**
 * Applies refusals that arrive under a merged id to the person's locked subjects. They are kept with the id's own
 * changes of consent, so that each applies once.
 */
export async function inheritLateRefusals(
  tx: Transaction,
  subjects: Subject[],
  { former_key }: MergeRow,
  entries: RefusalEntry[],
  now: number,
): Promise<void> {
  const changes = entries.map(({ purpose, change_id, revoked_at, source }): ConsentChangeRow => {
    const times = { changed_at: revoked_at, recorded_at: now, arrival: Number.MAX_SAFE_INTEGER }
    return { subject: former_key, purpose, change: 'revoke', change_id, source, ...times }
  })
  await saveConsent(tx, [], changes)
  const refusals = entries.map(({ purpose, revoked_at: time }) => ({ purpose, time }))
  for (const subject of subjects) await inheritRefusals(tx, subject, refusals, now)
}

/**
 * Has exports send the events of those locked subjects who are about to grant a purpose for the first time, if they
 * have had an id merged into them. That id's events were withheld, since its own grant did not come along.
 */
export async function noteFirstGrants(tx: Transaction, granting: Subject[]): Promise<void> {
  const keys = new Set((await mergesInto(tx, granting)).map(({ subject }) => subject))
  await noteDeletions(
    tx,
    Array.from(keys, (subject_key) => ({ reason: 'regrant', subject_key })),
  )
}
