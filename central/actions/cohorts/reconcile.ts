import { randomUUID } from 'node:crypto'
import type { Bundle } from '../../../contracts/bundle.ts'
import { lineageOf } from '../../../contracts/privacy/lineage.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import { lockByKeys, lockPage, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { question } from '../../storage/questions/question.ts'
import {
  cohortMembers,
  type LeavingReason,
  type MemberRow,
  type Membership,
  membershipsOf,
  messageRow,
  removeMembers,
} from '../cohort-members.ts'
import { OutboxChanges } from '../dispatch/changes.ts'
import { type OutboxRow, outbox } from '../outbox.ts'
import { membersAmong } from './membership.ts'

// A sync compares who is in a cohort with what the webhook has been told, and sends the difference. So it needs
// no hook in whatever changes a person's features, and any step of it may be repeated.

const PAGE = 250
/** One search ends after this many pages, so that no snapshot stays open for long. */
const PAGES_A_SEARCH = 80

/** One cohort's sync at one moment. If the bundle no longer syncs the cohort, all of its members leave. */
export interface SyncState {
  bundle: Bundle
  channel: string
  cohort: string
  resyncAt: number
  now: number
}

interface Difference {
  subject: Subject
  isMember: boolean
  told: Membership | undefined
}

function isUpToDate({ isMember, told }: Difference, { bundle, resyncAt }: SyncState): boolean {
  if (!told) return !isMember
  const { row, waiting, wasWithdrawn } = told
  if (row.is_due) return false
  // The row of someone who has left is kept only until that message has gone.
  if (row.change === 'left') return !isMember && waiting !== undefined
  // A message that waits would become a dead letter once its bundle was retired.
  const isStale = wasWithdrawn || (waiting !== undefined && waiting.contract_id !== bundle.id)
  return isMember && !isStale && row.changed_at >= resyncAt
}

async function differencesAmong(
  tx: Transaction,
  subjects: Subject[],
  state: SyncState,
): Promise<Difference[]> {
  const { bundle, channel, cohort } = state
  const purpose = bundle.cohorts.get(cohort)?.sync?.purpose
  const members = purpose ? await membersAmong(tx, subjects, { ...state, purpose }) : []
  const keys = new Set(members.map(({ of }) => of.key))
  const tuples = subjects.map(({ key }) => [key, channel, cohort])
  const rows = await tx.find(cohortMembers, ['subject', 'channel', 'cohort'], tuples)
  const told = new Map((await membershipsOf(tx, rows)).map((each) => [each.row.subject, each]))
  return subjects
    .map((subject) => ({ subject, isMember: keys.has(subject.key), told: told.get(subject.key) }))
    .filter((each) => !isUpToDate(each, state))
}

/** Finds the next subjects of whom the webhook has something to learn. It locks nobody. */
export const FIND_DIFFERENCES = question(
  'cohort differences',
  async ({ tx }, state: SyncState & { after: number }) => {
    const keys: number[] = []
    let next: number | undefined = state.after
    for (let pages = 0; next !== undefined && keys.length < PAGE / 2 && pages < PAGES_A_SEARCH; pages++) {
      const page: Awaited<ReturnType<typeof lockPage>> = await lockPage(tx, next, PAGE)
      for (const { subject } of await differencesAmong(tx, page.subjects, state)) keys.push(subject.key)
      next = page.next
    }
    return { keys, next }
  },
  { needsPrimary: true },
)

/** The purpose of the sync, and those of the data that the cohort reads. */
function purposesOf({ bundle, cohort }: SyncState): Purpose[] {
  const purpose = bundle.cohorts.get(cohort)?.sync?.purpose
  if (!purpose) return []
  const read = lineageOf(bundle).find(({ id }) => id === `cohort:${cohort}`)?.purposes ?? []
  return [...new Set([purpose, ...read])].flatMap((name) => bundle.purposes.get(name) ?? [])
}

function reasonToLeave({ consent }: Subject, purposes: Purpose[]): LeavingReason {
  if (purposes.length === 0) return 'sync_ended'
  return purposes.every((purpose) => consent.holds(purpose)) ? 'definition' : 'revocation'
}

/** Says what to do about a difference. `send` and `forget` both drop a message that still waits. */
function stepFor(
  { isMember, told }: Difference,
  { resyncAt, now }: SyncState,
): 'send' | 'forget' | 'wait' | 'keep' {
  if (!told) return 'send'
  const { row, waiting, isKnown } = told
  if (waiting?.claim && waiting.due_at > now) return 'wait'
  if (isMember) {
    // A message that waits may need a purpose that has just been revoked, so it is made again.
    const isDelivered = row.change === 'entered' && !waiting && !told.wasWithdrawn
    return isDelivered && row.changed_at >= resyncAt ? 'keep' : 'send'
  }
  if (row.change === 'left') return waiting ? 'keep' : 'forget'
  // A webhook that never heard of the person must not learn of them by their leaving.
  return isKnown ? 'send' : 'forget'
}

/** Locks the subjects, looks at them again, and puts what has changed into the outbox. */
export async function reconcile(tx: Transaction, keys: number[], state: SyncState): Promise<void> {
  const { bundle, channel, cohort, resyncAt, now } = state
  const subjects = [...(await lockByKeys(tx, keys)).values()].filter(({ key }) => keys.includes(key))
  const purposes = purposesOf(state)
  const [removed, rows, messages]: [MemberRow[], MemberRow[], OutboxRow[]] = [[], [], []]
  const changes = new OutboxChanges(now)
  for (const difference of await differencesAmong(tx, subjects, state)) {
    const { subject, isMember, told } = difference
    const step = stepFor(difference, state)
    if (told && (step === 'wait' || step === 'keep')) {
      rows.push({ ...told.row, is_due: Number(step === 'wait') })
      continue
    }
    if (told) removed.push(told.row)
    if (told?.waiting?.attempts) {
      const outcome = { status: 'cancelled', reason: 'superseded', attempts: told.waiting.attempts }
      changes.record({ row: told.waiting, subject }, 'action_ack', outcome)
    }
    if (step === 'forget') continue

    const member = { subject: subject.key, channel, cohort }
    const member_id = told?.row.member_id ?? randomUUID()
    const change = isMember ? 'entered' : 'left'
    // A receiver orders a member's messages by their times, so these must rise whatever the clock does.
    const changed_at = Math.max(now, resyncAt, (told?.row.changed_at ?? 0) + 1)
    const reason = isMember ? undefined : reasonToLeave(subject, purposes)
    const message = { ...messageRow(change, member, { member_id, reason }, now), created_at: changed_at }
    if (isMember) {
      const held = purposes.filter((purpose) => subject.consent.holds(purpose))
      Object.assign(message, { contract_id: bundle.id, purpose: held.map(({ name }) => name).join(' ') })
    }
    messages.push(message)
    rows.push({
      ...{ ...member, member_id, change, changed_at, message_id: message.decision_id },
      subject_id: subject.id,
      was_told: Number(told?.isKnown ?? false),
      is_due: 0,
    })
  }
  await removeMembers(tx, removed)
  await tx.insert(cohortMembers, rows, 'replace')
  await tx.insert(outbox, messages)
  await changes.save(tx)
}
