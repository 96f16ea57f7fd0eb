import { randomUUID } from 'node:crypto'
import type { ActionType } from '../../../contracts/actions/read.ts'
import { timeIn } from '../../../contracts/actions/time-params.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { narrowSnapshot } from '../../../contracts/privacy/decision-inputs.ts'
import { noisyInputsOf } from '../../../contracts/rules/client-inputs.ts'
import type { ActionParams, Rule } from '../../../policy/rule-set.ts'
import type { Snapshot } from '../../../policy/snapshot.ts'
import { type Id, idOf, idOfBytes } from '../../../protocols/canonical.ts'
import { instant } from '../../../protocols/time.ts'
import type { outbox } from '../../actions/outbox.ts'
import type { AuditEntry } from '../../audit/log.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import type { NewRow } from '../../storage/db/table.ts'
import { experimentLayers } from '../experiments/assignments/assigner.ts'
import { modelLayers } from '../models/scores/scores.ts'
import type { Decision } from './plan.ts'
import { inputsText } from './stored.ts'
import type { decisions } from './tables.ts'

export interface DecisionRecord {
  row: NewRow<typeof decisions>
  outboxRow: NewRow<typeof outbox>
  audit: AuditEntry
}

const LITERAL_PARAMS_HASHES = new WeakMap<Rule, Id>()

/** Hashes a rule's literal parameters once, since they are the same in every decision of that rule. */
function literalParamsHashOf(rule: Rule): Id {
  if (!LITERAL_PARAMS_HASHES.has(rule)) LITERAL_PARAMS_HASHES.set(rule, idOf(rule.params))
  return LITERAL_PARAMS_HASHES.get(rule) as Id
}

const NOISY_INPUTS = new WeakMap<Rule, string[] | undefined>()

function noiseIn(rule: Rule, bundle: Bundle): string[] | undefined {
  if (!NOISY_INPUTS.has(rule)) {
    const names = noisyInputsOf(rule, bundle)
    NOISY_INPUTS.set(rule, names.length > 0 ? names : undefined)
  }
  return NOISY_INPUTS.get(rule)
}

/** A decision's audit record, whether a rule or a person made it. Its keys are in canonical order. */
export function auditEntryOf(
  { decision_id, decided_at, subject_id, contract_id }: DecisionRecord['row'],
  { name, target, auditClass, requiresConsent: purpose }: ActionType,
  { consent }: Subject,
  params_hash: Id,
  decision_context: object,
): AuditEntry {
  const grantedAt = purpose && consent.grantedAt(purpose)
  const body = {
    action: { audit_class: auditClass, params_hash, target, type: name },
    consent_basis: purpose ? { granted_at: grantedAt ? instant(grantedAt) : null, purpose } : null,
    contract_id,
    decision_context,
    decision_id,
    kind: 'decision',
    recorded_at: instant(decided_at),
    subject_id,
  }
  return { id: decision_id, auditClass, recordedAt: decided_at, body }
}

/** Builds a decision's row in the outbox. */
export function outboxRowOf(
  decision: DecisionRecord['row'],
  action: ActionType,
  params: ActionParams,
  dimensions: Snapshot['subject'],
  requestedBy: string | null,
): DecisionRecord['outboxRow'] {
  const { decision_id, subject_id, decided_at: now } = decision
  // The key of an action that moves money leaves out the pseudonym. A restore gives a new pseudonym to anyone
  // who enrolled after the backup, and they must not be paid twice.
  const person = action.movesMoney ? '' : subject_id
  const key = action.idempotencyKey({
    subject_id: person,
    decision_id,
    params,
    now,
    timezone: dimensions?.timezone,
  })
  const readyAt = Math.max(now, timeIn(params, action, 'send_after') ?? now)
  return {
    decision_id,
    subject: decision.subject,
    contract_id: decision.contract_id,
    rule_id: decision.rule_id,
    target: action.target,
    action_type: action.name,
    audit_class: action.auditClass,
    purpose: action.requiresConsent ?? null,
    params: decision.params,
    variant: decision.variant,
    // Two actions may share a key template, so the action's name is added, or a target would take one for a
    // repeat of the other.
    idempotency_key: key === undefined ? decision_id : `${action.storedName}:${key}`,
    binds_identity: Number(action.movesMoney),
    unspent_key: null,
    state: action.requiresHumanApproval ? 'awaiting_approval' : 'pending',
    created_at: now,
    expires_at: timeIn(params, action, 'expires_at'),
    ready_at: readyAt,
    due_at: readyAt,
    claim: null,
    attempts: 0,
    last_error: null,
    requested_by: requestedBy,
    approved_by: null,
    exempted_by: null,
  }
}

/** Describes a decision that a device made, which central records later. */
interface DeviceOrigin {
  made_by: { device_id: string }
  recordedAt: number
}

/** Builds the decision's own row, its outbox row and its audit record. */
export function recordOf(decision: Decision, bundle: Bundle, origin?: DeviceOrigin): DecisionRecord {
  const { id, subject, trigger, snapshot, proposal, action, paramPurposes } = decision
  const { rule, params, variant = null, also_matched } = proposal
  const { now } = snapshot
  const paramsText = JSON.stringify(params)
  // The nonce is erased with the snapshot, so the hashes that stay in the audit body cannot confirm a guess.
  const nonce = randomUUID()
  const kept = narrowSnapshot(bundle, origin ? bundle.clientRules : bundle.rules, snapshot)
  const inputs = inputsText({ nonce, snapshot: kept.snapshot })
  const purposes = [...new Set([...trigger.purposes, ...kept.purposes])]
  const isRevoked = trigger.revoked.some((name) => purposes.includes(name))

  const paramsHash =
    rule.computed.length + rule.variants.length > 0
      ? idOf({ nonce, params, variant })
      : literalParamsHashOf(rule)
  const context = {
    inputs_hash: idOfBytes(Buffer.from(inputs)),
    layers_consulted: [
      {
        also_matched: also_matched.map((other) => `${other.id}.${other.version}`),
        layer: 'rules',
        rules_matched: [`${rule.id}.${rule.version}`],
      },
      ...modelLayers(bundle, rule),
      ...experimentLayers(bundle, proposal),
    ],
    made_by: origin?.made_by,
    noisy_inputs: noiseIn(rule, bundle),
    patterns_applied:
      rule.patterns.length > 0
        ? rule.patterns.map((name) => `${name}.${bundle.patterns.get(name)?.version}`)
        : undefined,
    triggered_by: { event_type: snapshot.event.type },
  }
  const row = {
    decision_id: id,
    subject: subject.key,
    subject_id: subject.id,
    sandbox: subject.sandbox,
    decided_at: now,
    contract_id: bundle.id,
    rule_id: rule.id,
    rule_version: rule.version,
    action_type: action.name,
    audit_class: action.auditClass,
    params: paramsText,
    variant,
    param_purposes: paramPurposes.join(' '),
    plain_params: paramPurposes.length > 0 ? JSON.stringify(rule.params) : null,
    input_purposes: purposes.join(' '),
    snapshot: isRevoked ? null : inputs,
    nonce: null,
    device_id: origin?.made_by.device_id ?? null,
    event_id: isRevoked ? null : trigger.eventId || null,
  }
  const recorded = origin ? { ...row, decided_at: origin.recordedAt } : row
  return {
    row,
    outboxRow: outboxRowOf(row, action, params, snapshot.subject, null),
    audit: auditEntryOf(recorded, action, subject, paramsHash, context),
  }
}
