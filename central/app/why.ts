import type { Bundle } from '../../contracts/bundle.ts'
import { type Explained, explain } from '../../policy/explain.ts'
import type { Snapshot } from '../../policy/snapshot.ts'
import type { Id, Json } from '../../protocols/canonical.ts'
import type { Result } from '../../protocols/devices/operations.ts'
import { PulseError } from '../../protocols/errors.ts'
import { instant } from '../../protocols/time.ts'
import type { Core } from '../core.ts'
import { BY_HAND } from '../decisions/by-hand.ts'
import { decisions } from '../decisions/tables.ts'

/** A contract's own words for something, if it has any. */
function prose(declared: unknown, key: 'name' | 'description'): string | undefined {
  const text = (declared as Record<string, unknown> | undefined)?.[key]
  return typeof text === 'string' ? text.trim().replace(/\s+/g, ' ').replace(/\.$/, '') : undefined
}

const spoken = (name: string): string => name.replace(/@v\d+$/, '').replace(/[._]+/g, ' ')

function worded(value: Json): string {
  if (typeof value === 'boolean') return value ? 'yes' : 'no'
  if (Array.isArray(value)) return value.map(worded).join(', ')
  return value === null ? 'not known' : typeof value === 'object' ? JSON.stringify(value) : String(value)
}

function sentenceOn(input: string, value: Json, { metrics, dimensions }: Bundle): string {
  const [, group, name = input] = /^(subject\.features|subject|event|consent|ml)\.(.+)$/.exec(input) ?? []
  if (group === 'consent') return `You had ${value ? '' : 'not '}agreed to ${spoken(name)}.`
  if (group === 'event') return `What you had just done had ${spoken(name)}: ${worded(value)}.`
  if (group === 'ml') return `A model had estimated your ${spoken(name)} at ${worded(value)}.`
  const described = prose((metrics.get(name) ?? dimensions.get(name))?.declared, 'description')
  return `${described ?? `Your ${spoken(name)}`}: ${worded(value)}.`
}

/** The inputs of the clauses that held. One that failed inside an `any` was no reason. */
function groundsOf(explained: Explained | undefined): [string, Json][] {
  if (!explained?.value) return []
  return 'parts' in explained ? explained.parts.flatMap(groundsOf) : Object.entries(explained.inputs)
}

/** Explains a decision to the person it was about, by the bundle that made it. */
export async function whyFor(
  { database, bundleNamed }: Pick<Core, 'database' | 'bundleNamed'>,
  subject: number,
  decision_id: string,
): Promise<Result<'why'>> {
  const [row] = await database.transaction((tx) => tx.find(decisions, ['decision_id'], [[decision_id]]))
  if (row?.subject !== subject) throw new PulseError('not_found', 'this person has no such decision')
  const { rule_id, action_type, contract_id } = row
  const bundle = await bundleNamed(contract_id as Id)
  if (!bundle) throw new PulseError('bundle_missing', `central cannot run ${contract_id}`, 'unknown')
  const purpose = bundle.actions.get(action_type)?.requiresConsent ?? null
  const about = { decision_id, decided_at: instant(row.decided_at), action_type, rule_id, purpose }
  if (rule_id === BY_HAND) return { ...about, summary: 'A member of staff sent you this.', reasons: [] }

  const rule = [...bundle.rules.all, ...bundle.clientRules.all].find(({ id }) => id === rule_id)
  const declared = bundle.places.rules
    .map(({ value }) => value as { id?: string })
    .find(({ id }) => id === rule_id)
  const summary = `This was decided automatically, by the rule "${prose(declared, 'name') ?? rule_id}".`
  if (!rule || row.snapshot === null)
    return { ...about, summary, reasons: ['The data that it went by has since been deleted.'] }

  const { snapshot }: { snapshot: Snapshot } = JSON.parse(row.snapshot)
  const { cohort, applies_when } = explain(rule, snapshot)
  const grounds = new Map([...groundsOf(cohort), ...groundsOf(applies_when)])
  if (purpose) grounds.set(`consent.${purpose}`, true)
  const trigger = bundle.events.has(rule.event)
    ? `It followed this event: ${spoken(rule.event)}.`
    : 'It came of a regular review.'
  const reasons = Array.from(grounds, ([input, value]) => sentenceOn(input, value, bundle))
  return { ...about, summary, reasons: [trigger, ...reasons] }
}
