import { ActionHistory } from '../../../contracts/actions/history.ts'
import type { ActionType } from '../../../contracts/actions/read.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { paramPurposesOf } from '../../../contracts/privacy/lineage.ts'
import { decide, type ProposedAction } from '../../../policy/decide.ts'
import type { ActionParams } from '../../../policy/rule-set.ts'
import type { Snapshot } from '../../../policy/snapshot.ts'
import { type ActionKey, actionKeyText } from '../../actions/outbox.ts'
import { newRecordId } from '../../audit/log.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import { Assigner } from '../experiments/assignments/assigner.ts'
import { type Exposure, experimentsOn, type Participant } from '../experiments/assignments/participants.ts'
import { scoresOf } from '../models/scores/scores.ts'

/** An accepted event or a due schedule, with the features and consent as of that moment. */
export interface DecisionTrigger extends Pick<Snapshot, 'event' | 'features' | 'subject' | 'consent'> {
  eventId: string
  /**
   * The purposes under which the event was collected. An older contract may have named other purposes than
   * today's.
   */
  purposes: readonly string[]
  /** The purposes that were revoked later in the same transaction. */
  revoked: readonly string[]
}

export type RuleOutcome =
  | 'issued'
  | 'outranked'
  | 'late'
  | 'paused'
  | 'held_out'
  | 'params'
  | 'consent'
  | 'rate_limit'
  | 'idempotency'

export interface Decision {
  id: string
  subject: Subject
  trigger: DecisionTrigger
  snapshot: Snapshot
  proposal: ProposedAction
  action: ActionType
  key: ActionKey | undefined
  /** Revoking one of these purposes erases the computed parameters and the variant. */
  paramPurposes: readonly string[]
}

export interface DecisionPlan {
  subject: Subject
  decisions: Decision[]
  outcomes: [ruleId: string, outcome: RuleOutcome][]
  history: ActionHistory
  exposures: readonly Exposure[]
  /** The idempotency keys that an exposure assumed to be unused, whether or not a decision uses them. */
  presumed: ActionKey[]
}

interface PlanInput {
  bundle: Bundle
  now: number
  subject: Subject
  triggers: DecisionTrigger[]
  storedHistory: string | undefined
  /** The idempotency keys that are known to be used. The plan assumes that all others are unused. */
  used: ReadonlySet<string>
  paused?: readonly string[]
  /** The subject's experiment data. Without it, the subject is in no experiment. */
  participant?: Participant | undefined
}

/**
 * Checks an action's consent and rate limits, and gives it an id. The caller must still check that its
 * idempotency key is unused.
 */
export function admitAction(
  action: ActionType,
  params: ActionParams,
  subject: Subject,
  history: ActionHistory,
  { consent, subject: dimensions, now }: Pick<Snapshot, 'consent' | 'subject' | 'now'>,
): Pick<Decision, 'id' | 'key'> | 'consent' | 'rate_limit' {
  if (action.requiresConsent && !consent[action.requiresConsent]) return 'consent'
  if (history.isRateLimited(action, params, now)) return 'rate_limit'
  const id = newRecordId(now)
  return { id, key: keyOf(action, id, params, subject, { subject: dimensions, now }) }
}

export function keyOf(
  action: ActionType,
  decision_id: string,
  params: ActionParams,
  subject: Subject,
  { subject: dimensions, now }: Pick<Snapshot, 'subject' | 'now'>,
): ActionKey | undefined {
  const key = action.idempotencyKey({
    subject_id: '',
    decision_id,
    params,
    now,
    timezone: dimensions?.timezone,
  })
  return key === undefined ? undefined : { subject: subject.key, action_type: action.storedName, key }
}

/** A snapshot that parses the subject's history only if a rule gets as far as reading it. */
class LazySnapshot implements Snapshot {
  event!: Snapshot['event']
  features!: Snapshot['features']
  subject: Snapshot['subject']
  consent!: Snapshot['consent']
  #issued: Snapshot['issued'] | undefined

  constructor(
    readonly now: number,
    private readonly storedHistory: string | undefined,
  ) {}

  get issued(): Snapshot['issued'] {
    this.#issued ??= ActionHistory.issuedIn(this.storedHistory)
    return this.#issued
  }
}

/** Returns false only if planning these triggers is certain to give no outcome and no exposure. */
export function mayMatch(
  bundle: Bundle,
  now: number,
  triggers: DecisionTrigger[],
  storedHistory: string | undefined,
): boolean {
  const snapshot = new LazySnapshot(now, storedHistory)
  for (const { event, features, subject, consent } of triggers) {
    if (bundle.modelsByTrigger.has(event.type) || experimentsOn(bundle, event.type).length > 0) return true
    snapshot.event = event
    snapshot.features = features
    snapshot.subject = subject
    snapshot.consent = consent
    if (bundle.rules.byEvent.get(event.type)?.some((block) => block.matches(snapshot) !== 0)) return true
  }
  return false
}

/** Runs the rules over one subject's events in order, and checks each winning action. It writes nothing. */
export function planDecisions({
  bundle,
  now,
  subject,
  triggers,
  storedHistory,
  used,
  paused,
  participant,
}: PlanInput): DecisionPlan {
  const history = new ActionHistory(storedHistory)
  const assigner = participant && new Assigner(bundle, subject.key, participant)
  const result: DecisionPlan = {
    subject,
    decisions: [],
    outcomes: [],
    history,
    exposures: assigner?.exposures ?? [],
    presumed: [],
  }
  const usedHere = new Set<string>()

  const check = (
    proposal: ProposedAction,
    trigger: DecisionTrigger,
    snapshot: Snapshot,
  ): Decision | RuleOutcome => {
    const action = bundle.actions.get(proposal.rule.action) as ActionType
    // An amount that was paid stays on record, even if the data that it was computed from is erased.
    const paramPurposes = action.movesMoney ? [] : paramPurposesOf(proposal.rule, bundle)
    if (paramPurposes.some((purpose) => trigger.revoked.includes(purpose))) return 'consent'
    const admitted = admitAction(action, proposal.params, subject, history, snapshot)
    if (typeof admitted === 'string') return admitted
    const { id, key } = admitted
    if (key && (used.has(actionKeyText(key)) || usedHere.has(actionKeyText(key)))) return 'idempotency'
    return { id, subject, trigger, snapshot, proposal, action, key, paramPurposes }
  }

  for (const trigger of triggers) {
    const { event, features, consent } = trigger
    const snapshot: Snapshot = {
      now,
      event,
      features,
      subject: trigger.subject,
      ml: scoresOf(bundle, trigger, now),
      consent,
      issued: history.issued,
      paused,
    }
    if (assigner) {
      snapshot.experiments = assigner.assign(snapshot)
      assigner.expose(snapshot, trigger.revoked, (proposal) => {
        const decision = check(proposal, trigger, snapshot)
        if (typeof decision !== 'string' && decision.key) result.presumed.push(decision.key)
        return typeof decision !== 'string'
      })
    }
    const { proposals, late, unfit, paused: pausedRules, heldOut } = decide(bundle.rules, snapshot)
    for (const rule of heldOut) result.outcomes.push([rule.id, 'held_out'])
    for (const rule of pausedRules) result.outcomes.push([rule.id, 'paused'])
    for (const rule of late) result.outcomes.push([rule.id, 'late'])
    for (const rule of unfit) result.outcomes.push([rule.id, 'params'])

    for (const proposal of proposals) {
      const { rule, params, also_matched } = proposal
      for (const other of also_matched) result.outcomes.push([other.id, 'outranked'])
      const decision = check(proposal, trigger, snapshot)
      result.outcomes.push([rule.id, typeof decision === 'string' ? decision : 'issued'])
      if (typeof decision === 'string') continue
      if (decision.key) usedHere.add(actionKeyText(decision.key))
      history.record(rule.id, decision.action, params, now)
      result.decisions.push(decision)
    }
  }
  return result
}
