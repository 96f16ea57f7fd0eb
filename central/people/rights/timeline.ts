import type { Timeline, TimelineStep } from '../../../protocols/admin/rights.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type Actor, classesReadBy } from '../../../protocols/roles.ts'
import { instant } from '../../../protocols/time.ts'
import { appendRecords } from '../../audit/log.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { isRevoked } from '../../events/features/backlog.ts'
import { events } from '../../events/features/events.ts'
import { backlogsOf } from '../../events/features/people-pages.ts'
import type { Transaction } from '../../storage/db/database.ts'
import { question } from '../../storage/questions/question.ts'
import type { SubjectId } from '../identity/identifiers.ts'
import { consentHistories, lockSubjects, REAL } from '../subjects/subjects.ts'
import { type RightsContext, rightsEntry } from './context.ts'

const SHOWN = 200

async function decisionSteps(
  tx: Transaction,
  subject: number,
  classes: string[] | undefined,
): Promise<TimelineStep[]> {
  const all = tx.on(decisions).selectFrom('decisions').where('subject', '=', subject)
  const rows = await (classes ? all.where('audit_class', 'in', classes) : all)
    .select(['decision_id', 'decided_at', 'rule_id', 'action_type', 'params'])
    .orderBy('decided_at', 'desc')
    .limit(SHOWN + 1)
    .execute()
  return rows.map(({ decision_id: id, decided_at, rule_id, action_type: name, params }) => {
    return {
      kind: 'decision',
      at: instant(decided_at),
      name,
      details: JSON.parse(params),
      decision: { id, rule_id },
    }
  })
}

async function eventSteps(tx: Transaction, subject: number): Promise<TimelineStep[]> {
  const rows = await tx
    .on(events)
    .selectFrom('events')
    .select(['emitted_at', 'event_type', 'fields', 'purpose', 'arrival'])
    .where('subject', '=', subject)
    .orderBy('emitted_at', 'desc')
    .orderBy('arrival', 'desc')
    .limit(SHOWN + 1)
    .execute()
  const backlog = (await backlogsOf(tx, [{ key: subject }])).get(subject)
  const held = rows.filter((row) => !isRevoked(backlog, row))
  return held.map(({ emitted_at, event_type, fields }) => ({
    kind: 'event',
    at: instant(emitted_at),
    name: event_type,
    details: JSON.parse(fields),
  }))
}

async function consentSteps(tx: Transaction, subject: number): Promise<TimelineStep[]> {
  return (await consentHistories(tx, [subject])).map(({ purpose, change, changed_at, recorded_at }) => {
    return { kind: 'consent', at: instant(changed_at ?? recorded_at), name: purpose, details: { change } }
  })
}

/** Events belong to no single audit class, so only a token that may read every class sees them. */
export const TIMELINE = question(
  'timeline',
  async ({ tx }, { id, actor }: { id: SubjectId; actor: Actor }) => {
    const subject = (await lockSubjects(tx, new Map([[id, []]])))
      .get(id)
      ?.find(({ sandbox }) => sandbox === REAL)
    if (!subject)
      throw new PulseError('not_found', 'central knows no such pseudonym; the person may have been erased')
    const classes = classesReadBy(actor)
    const seesConsent = actor.roles.includes('compliance') || actor.roles.includes('support')
    const steps = [
      ...(await decisionSteps(tx, subject.key, classes)),
      ...(classes ? [] : await eventSteps(tx, subject.key)),
      ...(seesConsent ? await consentSteps(tx, subject.key) : []),
    ].sort((a, b) => Date.parse(b.at) - Date.parse(a.at))
    return { subject_id: subject.id, steps: steps.slice(0, SHOWN), is_cut_short: steps.length > SHOWN }
  },
  { needsPrimary: true },
)

/** Returns a person's timeline, and records the access. */
export async function timelineOf(
  { database, questions, clock }: RightsContext,
  id: SubjectId,
  { name, roles }: Actor,
  signal: AbortSignal,
): Promise<Timeline> {
  const { subject_id, ...timeline } = await questions.ask(
    TIMELINE,
    { id, actor: { name, roles } },
    { signal },
  )
  await database.transaction((tx) =>
    appendRecords(tx, [rightsEntry('timeline.viewed', clock(), { subject_id, actor: name })]),
  )
  return timeline
}
