import type { ActionType } from '../../contracts/actions.ts'
import type { Bundle } from '../../contracts/bundle.ts'
import { paramPurposesOf } from '../../contracts/lineage.ts'
import { decide, type Proposal } from '../../policy/decide.ts'
import type { Params } from '../../policy/rule-set.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import { ActionHistory } from '../actions/history.ts'
import { type ActionKey, actionKeyText } from '../actions/outbox.ts'
import { newRecordId } from '../audit/log.ts'
import type { Subject } from '../subjects/subjects.ts'

/** An accepted event or a due schedule, with the features and consent as of then. */
export interface Trigger extends Pick<Snapshot, 'event' | 'features' | 'subject' | 'consent'> {
  eventId: string
  /** The purposes under which the event and the features were collected. */
  purposes: readonly string[]
  /** The purposes that were revoked later in the same transaction. */
  revoked: readonly string[]
}

export type RuleOutcome =
  'issued' | 'outranked' | 'late' | 'paused' | 'params' | 'consent' | 'rate_limit' | 'idempotency'

export interface Decision {
  id: string
  subject: Subject
  trigger: Trigger
  snapshot: Snapshot
  proposal: Proposal
  action: ActionType
  key: ActionKey | undefined
  /** Revoking one of these erases the computed parameters and the variant. */
  paramPurposes: readonly string[]
}

export interface Plan {
  subject: Subject
  decisions: Decision[]
  outcomes: [ruleId: string, outcome: RuleOutcome][]
  history: ActionHistory
}

interface PlanInput {
  bundle: Bundle
  now: number
  subject: Subject
  triggers: Trigger[]
  storedHistory: string | undefined
  /** The idempotency keys that are known to be used. The plan takes all others to be free. */
  used: ReadonlySet<string>
  paused?: readonly string[]
}

/** Checks an action, whoever proposes it, and gives it an id. Its key must yet be found unused. */
export function admit(
  action: ActionType,
  params: Params,
  subject: Subject,
  history: ActionHistory,
  { consent, subject: dimensions, now }: Pick<Snapshot, 'consent' | 'subject' | 'now'>,
): Pick<Decision, 'id' | 'key'> | 'consent' | 'rate_limit' {
  if (action.requiresConsent && !consent[action.requiresConsent]) return 'consent'
  if (history.isRateLimited(action, params, now)) return 'rate_limit'
  const id = newRecordId(now)
  const key = action.idempotencyKey({
    subject_id: '',
    decision_id: id,
    params,
    now,
    timezone: dimensions?.timezone,
  })
  return {
    id,
    key: key === undefined ? undefined : { subject: subject.key, action_type: action.storedName, key },
  }
}

/** Runs the rules over one subject's events in order, and checks each winning action. It writes nothing. */
export function plan({ bundle, now, subject, triggers, storedHistory, used, paused }: PlanInput): Plan {
  const history = new ActionHistory(storedHistory)
  const result: Plan = { subject, decisions: [], outcomes: [], history }
  const usedHere = new Set<string>()

  for (const trigger of triggers) {
    const { event, features, consent } = trigger
    const snapshot: Snapshot = {
      now,
      event,
      features,
      subject: trigger.subject,
      consent,
      issued: history.issued,
      paused,
    }
    const { proposals, late, unfit, paused: held } = decide(bundle.rules, snapshot)
    for (const rule of held) result.outcomes.push([rule.id, 'paused'])
    for (const rule of late) result.outcomes.push([rule.id, 'late'])
    for (const rule of unfit) result.outcomes.push([rule.id, 'params'])

    for (const proposal of proposals) {
      const { rule, params, also_matched } = proposal
      const action = bundle.actions.get(rule.action) as ActionType
      for (const other of also_matched) result.outcomes.push([other.id, 'outranked'])

      const issue = (): RuleOutcome => {
        // An amount that was paid is a record of its own, whatever it was computed from.
        const paramPurposes = action.movesMoney ? [] : paramPurposesOf(rule, bundle)
        if (paramPurposes.some((purpose) => trigger.revoked.includes(purpose))) return 'consent'
        const admitted = admit(action, params, subject, history, snapshot)
        if (typeof admitted === 'string') return admitted
        const { id, key } = admitted
        if (key && (used.has(actionKeyText(key)) || usedHere.has(actionKeyText(key)))) return 'idempotency'

        if (key) usedHere.add(actionKeyText(key))
        history.record(rule.id, action, params, now)
        result.decisions.push({ id, subject, trigger, snapshot, proposal, action, key, paramPurposes })
        return 'issued'
      }
      result.outcomes.push([rule.id, issue()])
    }
  }
  return result
}
