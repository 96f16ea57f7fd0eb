import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { MAX_BATCH_ITEMS } from '../../../protocols/telemetry/batch.ts'
import { DAY, instant } from '../../../protocols/time.ts'
import { haltedChannel } from '../../actions/dispatch/preflight.ts'
import type { Core } from '../../core.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Pseudonym, SubjectId } from '../identity/identifiers.ts'
import { settleMerges } from '../merging/settling.ts'
import { lockSubjects, REAL, type Subject } from '../subjects/subjects.ts'
import { referralProgress } from './tables.ts'

/** The events for the referrer and for the referred person. Neither names the other person. */
const SUCCEEDED = 'app.referral_succeeded'
const CODE_USED = 'app.referral_code_used'
const SOURCE = 'central'

const REFUSALS = {
  unknown_person: 'central knows no such person',
  unknown_code: 'there is no such code; check it for typing mistakes',
  expired: 'this code has expired; ask for a new one',
  self_referral: 'a person cannot use their own code, or that of someone who came through their referrals',
  already_referred: 'this person has used a code before',
}

async function subjectOf(tx: Transaction, { subject_id }: Pseudonym): Promise<Subject | undefined> {
  const locked = await lockSubjects(tx, new Map([[subject_id, []]]))
  return locked.get(subject_id)?.find(({ sandbox }) => sandbox === REAL)
}

/**
 * Nobody enters the referral graph unless the signed bundle defines the referral events, and the person
 * consents to their purpose. Returns the person's own pseudonym, which is not that of an id merged into them.
 */
async function requireConsent(core: Core, person: Pseudonym, eventType: string): Promise<SubjectId> {
  const halted = haltedChannel(core)
  if (halted) throw new PulseError('halted', `${halted} is halted`, 'unknown')
  const { events, purposes } = await core.bundleInForce()
  const lacking = [SUCCEEDED, CODE_USED].find((type) => !events.get(type)?.allowedSources.includes(SOURCE))
  if (lacking)
    throw new PulseError(
      'no_referrals',
      `the bundle in force has no event ${lacking} from the source ${SOURCE}`,
    )
  const purpose = purposes.get(events.get(eventType)?.purpose as string) as Purpose
  const subject = await core.database.transaction((tx) => subjectOf(tx, person))
  if (!subject?.consent.holds(purpose))
    throw new PulseError('consent_missing', `the person does not consent to ${purpose.name}`)
  // Otherwise someone who was referred under a merged id could be referred once more.
  await settleMerges(core.database, core.identity.ingest)
  return subject.id
}

/**
 * Submits the referrer's events. The graph is in another database, so no transaction covers both. Referrals
 * are numbered instead, and each use reports all that are outstanding, so a crash may delay an event but
 * never loses or doubles one.
 */
async function report({ database, submit }: Core, referrer: Pseudonym, count: number): Promise<void> {
  const progress = async (tx: Transaction) => {
    const subject = (await subjectOf(tx, referrer))?.key
    if (subject === undefined) return undefined
    return (await tx.find(referralProgress, ['subject'], [[subject]]))[0] ?? { subject, reported: 0 }
  }
  const { reported = count } = (await database.transaction(progress)) ?? {}
  if (reported >= count) return
  const items = Array.from({ length: Math.min(count - reported, MAX_BATCH_ITEMS) }, (_, index) => {
    const referral_number = reported + index + 1
    return { event_type: SUCCEEDED, event_id: `referral:${referral_number}`, fields: { referral_number } }
  })
  await submit({ person: referrer.handle, source: SOURCE, items })
  await database.transaction(async (tx) => {
    const row = await progress(tx)
    if (row)
      await tx.insert(
        referralProgress,
        [{ ...row, reported: Math.max(row.reported, reported + items.length) }],
        'replace',
      )
  })
}

export async function issueCode(
  core: Core,
  person: Pseudonym,
  validDays: number,
): Promise<{ code: string; expires_at: string }> {
  const subject = await requireConsent(core, person, SUCCEEDED)
  const expires_at = core.clock() + validDays * DAY
  const code = await core.identity.referrals.issueCode({ subject, expires_at })
  if (!code) throw new PulseError('not_found', REFUSALS.unknown_person)
  return { code, expires_at: instant(expires_at) }
}

/** Uses a referral code. It is safe to repeat, and does not reveal whose code it was. */
export async function useCode(
  core: Core,
  person: Pseudonym,
  code: string,
): Promise<{ status: 'referred' | 'repeat' }> {
  const subject = await requireConsent(core, person, CODE_USED)
  const used = await core.identity.referrals.useCode({ subject, code })
  if (!('referrer' in used)) throw new PulseError(used.status, REFUSALS[used.status])
  await report(core, used.referrer, used.count)
  await core.submit({
    person: person.handle,
    source: SOURCE,
    items: [{ event_type: CODE_USED, event_id: 'referral' }],
  })
  return { status: used.status }
}
