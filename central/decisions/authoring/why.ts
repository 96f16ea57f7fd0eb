import { ActionHistory } from '../../../contracts/actions/history.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { namesOf } from '../../../contracts/evolution/aliases.ts'
import type { Rule } from '../../../policy/decide.ts'
import { explain } from '../../../policy/explain.ts'
import type { Snapshot } from '../../../policy/snapshot.ts'
import type { SubjectRuleExplanation } from '../../../protocols/admin/rules.ts'
import type { Json } from '../../../protocols/canonical.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { instant } from '../../../protocols/time.ts'
import { actionAcks, actionKeyText, isRefusal } from '../../actions/outbox.ts'
import { permissionsUnder } from '../../events/features/permissions.ts'
import { mergesFrom } from '../../people/subjects/merges.ts'
import { aliasesOf, REAL, readByKeys, type Subject, subjects } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { type QuestionContext, question } from '../../storage/questions/question.ts'
import { MANUAL_RULE_ID } from '../engine/manual.ts'
import { allPauses } from '../engine/pauses.ts'
import { planDecisions } from '../engine/plan.ts'
import { inputsIn } from '../engine/stored.ts'
import { decisions } from '../engine/tables.ts'
import { Assigner } from '../experiments/assignments/assigner.ts'
import { readControls } from '../experiments/assignments/controls.ts'
import { loadParticipants, type Participant } from '../experiments/assignments/participants.ts'
import { scoresOf } from '../models/scores/scores.ts'
import {
  loadGaps,
  loadSubjectHistories,
  type ReplayedTrigger,
  replayHistory,
  type SubjectHistory,
} from './history.ts'

const DECISIONS_AT_ONCE = 2000

/** What is needed of a decision to tell how it has affected later ones. */
type PastDecision = Pick<
  Row<typeof decisions>,
  'decision_id' | 'subject' | 'decided_at' | 'rule_id' | 'action_type' | 'params'
> & {
  /** The id of the trigger, or `undefined` if the inputs are gone. */
  eventId: string | null | undefined
  timezone: Json | undefined
  /** When the decision's idempotency key became free again, if it did. */
  freedAt: number | undefined
}

function freedAt(acks: Row<typeof actionAcks>[]): number | undefined {
  return acks.some(({ attempts }) => attempts > 0)
    ? undefined
    : acks.find(({ status }) => isRefusal(status))?.recorded_at
}

/** Loads a subject's decisions, oldest first, with only a few of their snapshots in memory at a time. */
async function pastDecisionsOf(tx: Transaction, subject: number): Promise<PastDecision[]> {
  const ids = await tx.find(decisions, ['subject'], [[subject]], { columns: ['decision_id'] })
  const past: PastDecision[] = []
  for (let at = 0; at < ids.length; at += DECISIONS_AT_ONCE) {
    const some = ids.slice(at, at + DECISIONS_AT_ONCE).map(({ decision_id }) => [decision_id])
    for (const row of await tx.find(decisions, ['decision_id'], some)) {
      const { decision_id, decided_at, rule_id, action_type, params } = row
      const inputs = inputsIn(row)
      const acks =
        rule_id === MANUAL_RULE_ID
          ? await tx.find(actionAcks, ['subject', 'decision_id'], [[subject, decision_id]])
          : []
      past.push({
        ...{ decision_id, subject, decided_at, rule_id, action_type, params },
        eventId: inputs?.event_id,
        timezone: inputs?.snapshot.subject?.timezone,
        freedAt: freedAt(acks),
      })
    }
  }
  return past.sort((a, b) => a.decided_at - b.decided_at)
}

/** Rebuilds the rate limits and idempotency keys as the real decisions before a trigger had left them. */
function historyBefore(
  bundle: Bundle,
  pastDecisions: PastDecision[],
  { now, trigger }: ReplayedTrigger,
  later: Set<string>,
) {
  const history = new ActionHistory(undefined)
  const used = new Set<string>()
  for (const {
    decided_at,
    eventId,
    timezone,
    action_type,
    rule_id,
    params: text,
    subject,
    decision_id,
    freedAt,
  } of pastDecisions) {
    const isEarlier =
      decided_at < now || (decided_at === now && eventId !== trigger.eventId && !later.has(eventId ?? ''))
    const action = [...bundle.actions.values()].find((each) => namesOf(each).includes(action_type))
    if (!isEarlier || !action) continue
    const params = JSON.parse(text)
    history.record(rule_id, action, params, decided_at)
    if (freedAt !== undefined && freedAt <= now) continue
    const key = action.idempotencyKey({ subject_id: '', decision_id, params, now: decided_at, timezone })
    if (key !== undefined) used.add(actionKeyText({ subject, action_type: action.storedName, key }))
  }
  return { history, used }
}

/** Loads a subject's experiment data as it stood at a trigger. */
async function participantAt(
  tx: Transaction,
  bundle: Bundle,
  subject: Subject,
  { now, trigger }: ReplayedTrigger,
): Promise<Participant> {
  const participants = await loadParticipants(tx, [subject], await readControls(tx, bundle, now), {
    isLooking: true,
  })
  const participant = participants.get(subject.key) as Participant
  const until = Math.max(now, trigger.event.emitted_at)
  return { ...participant, exposures: participant.exposures.filter(({ exposed_at }) => exposed_at <= until) }
}

function experimentOf(
  { arm }: Rule,
  placements: Snapshot['experiments'],
): SubjectRuleExplanation['experiment'] {
  const placement = arm && placements?.[arm.experiment]
  return arm && placement && { id: arm.experiment, variant_required: arm.variant, ...placement }
}

export interface ExplanationQuery {
  bundle: Bundle
  /** Any pseudonym of the person. */
  subjectId: string | undefined
  ruleIds: readonly string[]
  /** By default, each rule is evaluated for the subject's latest event of its type. */
  eventId: string | undefined
  now: number
}

/** A rule that has fired. Only the bundle that decided can explain that: the rule, or what it reads, may have changed. */
interface FiredRule extends Pick<SubjectRuleExplanation, 'rule_id' | 'trigger' | 'at'> {
  decision: Row<typeof decisions>
}

export function explainFired(
  { decision, ...about }: FiredRule,
  deciding: Bundle | undefined,
): SubjectRuleExplanation {
  const rule = deciding?.rules.all.find(({ id }) => id === about.rule_id)
  if (!rule)
    throw new PulseError(
      'bundle_missing',
      `central cannot run ${decision.contract_id}, which made the decision`,
      'unknown',
    )
  const snapshot = inputsIn(decision)?.snapshot as Snapshot
  return {
    ...about,
    outcome: 'issued',
    decision_id: decision.decision_id,
    scores: snapshot.ml,
    experiment: experimentOf(rule, snapshot.experiments),
    ...explain(rule, snapshot),
  }
}

async function realSubjectOf(tx: Transaction, id: string | undefined): Promise<Subject> {
  const own = (await aliasesOf(tx, id ? [id] : [])).map(({ origin }) => origin)
  const [merged] = await mergesFrom(tx, own)
  const origins = own.map((origin) => [merged?.into_origin ?? origin, REAL])
  const rows = await tx.find(subjects, ['origin', 'sandbox'], origins, { columns: ['key'] })
  const [subject] = (
    await readByKeys(
      tx,
      rows.map(({ key }) => key),
    )
  ).values()
  if (subject) return subject
  const message = 'central knows nobody by that name; without consent, no event of theirs was kept'
  throw new PulseError('not_found', message)
}

/**
 * Explains each rule for a subject: the value of every condition, and the rule's outcome, whether or not it
 * fired.
 */
async function explainRules(
  { tx, progress, throwIfStopped }: QuestionContext,
  { bundle, subjectId, ruleIds, eventId, now }: ExplanationQuery,
): Promise<{ subject_id: string; rules: (SubjectRuleExplanation | FiredRule)[] }> {
  const subject = await realSubjectOf(tx, subjectId)
  const [subjectHistory] = (await loadSubjectHistories(tx, [subject])) as [SubjectHistory]
  const { events } = subjectHistory
  const pauses = await allPauses(tx)
  const pastDecisions = await pastDecisionsOf(tx, subject.key)
  const latest = new Map<string, ReplayedTrigger>()
  let done = 0
  for (const replayed of replayHistory(bundle, subjectHistory, await loadGaps(tx, bundle), now)) {
    if (++done % 1000 === 0) progress(Math.min(done, events.length), events.length)
    if (replayed.trigger.eventId === (eventId ?? replayed.trigger.eventId))
      latest.set(replayed.trigger.event.type, replayed)
  }

  /** Decides a trigger again. All the rules on its event share the result. */
  const decideAgain = async (replayed: ReplayedTrigger) => {
    const { trigger } = replayed
    const position = events.findIndex(({ id }) => id === trigger.eventId)
    const later = new Set(position < 0 ? [] : events.slice(position).map(({ id }) => id))
    const { history, used } = historyBefore(bundle, pastDecisions, replayed, later)
    const paused = pauses
      .filter(
        ({ paused_at, resumed_at }) => paused_at <= replayed.now && replayed.now < (resumed_at ?? Infinity),
      )
      .map((pause) => pause.rule_id)
    const participant =
      bundle.experiments.size > 0 ? await participantAt(tx, bundle, subject, replayed) : undefined
    const snapshot = {
      ...trigger,
      now: replayed.now,
      issued: history.issued,
      ml: scoresOf(bundle, trigger, replayed.now),
    }
    const { outcomes } = planDecisions({
      bundle,
      now: replayed.now,
      subject,
      triggers: [trigger],
      storedHistory: history.serialise(),
      used,
      paused,
      participant,
    })
    return { outcomes, participant, snapshot }
  }
  const decided = new Map<ReplayedTrigger, Awaited<ReturnType<typeof decideAgain>>>()

  const answer = async (rule: Rule): Promise<SubjectRuleExplanation | FiredRule> => {
    throwIfStopped()
    const rule_id = rule.id
    const replayed = latest.get(rule.event)
    if (!replayed) {
      const { consent } = permissionsUnder(bundle)(subject.consent)
      const snapshot = {
        now,
        event: { type: rule.event, emitted_at: now, fields: {} },
        features: {},
        consent,
        issued: {},
      }
      return { rule_id, outcome: 'no_event', trigger: null, at: instant(now), ...explain(rule, snapshot) }
    }
    const { trigger } = replayed
    const about = { rule_id, trigger: trigger.eventId, at: instant(replayed.now) }
    const real = pastDecisions.find((each) => each.rule_id === rule_id && each.eventId === trigger.eventId)
    const [decision] = real ? await tx.find(decisions, ['decision_id'], [[real.decision_id]]) : []
    if (decision) return { ...about, decision }

    const again = decided.get(replayed) ?? (await decideAgain(replayed))
    decided.set(replayed, again)
    const { outcomes, participant, snapshot } = again
    const outcome = outcomes.find(([id]) => id === rule_id)?.[1] ?? 'not_matched'
    const wins = ([id, result]: (typeof outcomes)[number]): boolean =>
      !['outranked', 'late', 'params', 'paused', 'held_out'].includes(result) &&
      bundle.rules.all.some((other) => other.id === id && other.group === rule.group)
    return {
      ...about,
      outcome: outcome === 'issued' ? 'would_issue' : outcome,
      outranked_by: outcome === 'outranked' ? outcomes.find(wins)?.[0] : undefined,
      scores: snapshot.ml,
      experiment: experimentOf(
        rule,
        participant && new Assigner(bundle, subject.key, participant).assign(snapshot),
      ),
      ...explain(rule, snapshot),
    }
  }
  const rules = []
  for (const rule of bundle.rules.all) if (ruleIds.includes(rule.id)) rules.push(await answer(rule))
  return { subject_id: subject.id, rules }
}

export const RULE_EXPLANATIONS = question('rule explanations', explainRules)
