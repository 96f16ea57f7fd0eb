import type { SourceNode } from '../documents/source-node.ts'
import type { Field } from '../telemetry/fields.ts'
import type { EventType } from '../telemetry/read.ts'
import { type ChangeRecorder, isSame } from './change.ts'
import type { Derivation } from './field-history.ts'
import { digest, outlineOf } from './fingerprints.ts'
import { aliasesFor, checkRename, matchByName } from './match-by-name.ts'
import { SCRUB_DAYS } from './stored-form.ts'
import { typeChange } from './type-change.ts'

interface Versions {
  old: EventType
  next: EventType
}

/** Whether an event must have the field. A personal field is stripped unread, so its absence is never noticed. */
const mustBePresent = ({ required, pii }: Field): boolean => required && !pii

const step = (kind: string, { name }: EventType, rest: string): string =>
  `add the migration step "${kind}: { event: ${name}, ${rest} }"`

const derivationsOf = ({ past }: EventType, { name }: Field): Derivation[] =>
  past.fields.get(name)?.derivations ?? []

/**
 * Compares the fields of one event type. `recorder` records changes to that event type, and `oldNode` is its entry in
 * the old bundle.
 */
export function diffFields(versions: Versions, oldNode: SourceNode, recorder: ChangeRecorder): void {
  const { old, next } = versions
  const about = (name: string): ChangeRecorder =>
    recorder.about(`${next.name}.${name}`, recorder.node.at('fields').at(name))
  const { kept, added, removed } = matchByName(old.fields.values(), next.fields.values())

  for (const [before, field] of kept) {
    const own = about(field.name)
    checkRename(before, field, own)
    own.reviewMeaning(oldNode.at('fields').at(before.name))
    own.reviewKeys('semantic', oldNode.at('fields').at(before.name), ['from'])
    diffPii(before, field, own)
    diffFieldType(before, field, next, own)
    if (!field.pii) checkStepsKept(before, field, versions, own)
    if (mustBePresent(field) && !mustBePresent(before))
      checkNewlyRequired(field, versions, 'becomes required', own)
    if (before.required && !field.required)
      own.review('breaking', 'made_optional', 'is no longer required, so its readers may find it missing')
  }

  const unexplained = removed.filter((field) => !isRetired(field.storedName, next))
  const successors = new Map<Field, Field>()
  for (const field of unexplained) {
    const free = added.filter((each) => ![...successors.values()].includes(each))
    const successor = free.find((each) => typeChange(field.type, each.type) === 'same')
    if (successor) successors.set(field, successor)
  }
  for (const field of removed) checkRemoval(field, successors.get(field), next, about(field.name), recorder)
  for (const field of added) {
    if ([...successors.values()].includes(field)) continue
    const own = about(field.name)
    if (isRetired(field.storedName, old)) continue
    if (mustBePresent(field)) checkNewlyRequired(field, versions, 'is new and required', own)
    else own.allow('additive', 'added', `is a new ${field.pii ? 'personal' : 'optional'} field`)
  }
  for (const name of [...old.past.dropped, ...old.past.split].filter((each) => !isRetired(each, next))) {
    const remedy = `keep its migration step, or ${step('drop_field', next, `field: ${name}`)}; a new field needs a new name`
    about(name).refuse(
      'breaking',
      'migration_lost',
      'was retired, and stored events may still hold it',
      remedy,
    )
  }
}

const isRetired = (name: string, { past }: EventType): boolean =>
  past.dropped.has(name) || past.split.has(name)

function diffPii(before: Field, field: Field, recorder: ChangeRecorder): void {
  if (field.pii && !before.pii)
    recorder.allow(
      'breaking',
      'marked_pii',
      `is marked personal, and is stripped from the events of every version; stored values are ERASED after ${SCRUB_DAYS} days`,
    )
  if (before.pii && !field.pii)
    recorder.review(
      'semantic',
      'unmarked_pii',
      'is no longer marked personal, and WILL BE STORED from now on',
    )
}

export function diffFieldType(before: Field, field: Field, next: EventType, recorder: ChangeRecorder): void {
  if (before.pii || field.pii) return
  const change = typeChange(before.type, field.type)
  const to = `from ${before.type.expected} to ${field.type.expected}`
  if (change === 'wider') recorder.allow('additive', 'type_widened', `widens ${to}`)
  else if (change === 'other') {
    const remedy = 'give it a new name, and compute it from the old one with a split_field step'
    const predicate = `changes its meaning from ${before.typeText} to ${field.typeText} under the same name`
    recorder.refuse('semantic', 'type_changed', predicate, remedy)
  } else if (change === 'narrower' && next.past.fields.get(field.name)?.isNarrowed)
    recorder.review('breaking', 'type_narrowed', `narrows ${to}; older values outside that become unknown`)
  else if (change === 'narrower') {
    const remedy = step('narrow_field', next, `field: ${field.name}`)
    recorder.refuse('breaking', 'migration_missing', `narrows ${to}, and older values may not fit`, remedy)
  }
}

/** Checks a field that has become required. Every older event must get a value for it, from a migration. */
function checkNewlyRequired(
  field: Field,
  { old, next }: Versions,
  predicate: string,
  recorder: ChangeRecorder,
): void {
  const fill = next.past.fields.get(field.name)?.fill
  const source = derivationsOf(next, field).find(({ from }) =>
    old.fields.values().some((each) => each.storedName === from && mustBePresent(each)),
  )
  if (source) recorder.allow('enrichment', 'made_required', `${predicate}; older events get ${source.source}`)
  else if (fill !== undefined)
    recorder.allow('enrichment', 'made_required', `${predicate}; older events get ${JSON.stringify(fill)}`)
  else {
    const remedy = `${step('fill_field', next, `field: ${field.name}, value: ...`)}, or leave it optional`
    recorder.refuse('enrichment', 'migration_missing', `${predicate}, and older events may lack it`, remedy)
  }
}

/**
 * Checks that a field keeps its migration steps. Stored events outlive the grace window, and need those steps for as
 * long as they are stored.
 */
function checkStepsKept(
  before: Field,
  field: Field,
  { old, next }: Versions,
  recorder: ChangeRecorder,
): void {
  const [was, is] = [old.past.fields.get(before.name), next.past.fields.get(field.name)]
  const lost = (kind: string): void =>
    recorder.refuse(
      'breaking',
      'migration_lost',
      `loses its ${kind} step, which stored events need`,
      'put the step back',
    )
  if (was?.isNarrowed && !is?.isNarrowed && typeChange(before.type, field.type) !== 'wider')
    lost('narrow_field')
  if (was?.fill !== undefined && field.required && is?.fill === undefined) lost('fill_field')
  else if (was?.fill !== undefined && !isSame(was.fill, is?.fill)) {
    const predicate = `was filled with ${JSON.stringify(was.fill)} in older events, and now with ${JSON.stringify(is?.fill) ?? 'nothing'}`
    recorder.review('semantic', 'migration_changed', predicate)
  }
  for (const { from, term, source, type } of derivationsOf(old, before)) {
    const now = derivationsOf(next, field).find((each) => each.from === from)
    if (!now && !next.past.dropped.has(from)) lost('split_field')
    else if (
      now &&
      digest([outlineOf(term, String), type.inRules]) !==
        digest([outlineOf(now.term, String), now.type.inRules])
    )
      recorder.review(
        'semantic',
        'migration_changed',
        `was ${source} in older events, and is now ${now.source}`,
      )
  }
}

function checkRemoval(
  field: Field,
  successor: Field | undefined,
  next: EventType,
  own: ChangeRecorder,
  event: ChangeRecorder,
): void {
  const { storedName } = field
  const drop = step('drop_field', next, `field: ${storedName}`)
  const replacements = next.fields
    .values()
    .filter((each) => derivationsOf(next, each).some(({ from }) => from === storedName))
  const assumed =
    replacements[0] && derivationsOf(next, replacements[0]).find(({ from }) => from === storedName)?.type
  if (next.past.dropped.has(storedName))
    own.allow('breaking', 'dropped', 'is dropped, and is stripped from the events of every version')
  else if (next.past.split.has(storedName)) {
    if (field.pii || !assumed)
      own.refuse(
        'breaking',
        'wrong_migration',
        'would still be stored, although no field is computed from it',
        drop,
      )
    else if (['same', 'wider'].includes(typeChange(field.type, assumed)))
      own.allow('breaking', 'split', `is replaced by ${replacements.map(({ name }) => name).join(' and ')}`)
    else {
      const remedy = `write "type: ${field.typeText}" in its split_field step`
      own.refuse('breaking', 'wrong_migration', 'does not have the type that its migration reads', remedy)
    }
  } else if (successor) {
    const remedy = `give ${successor.name} ${aliasesFor(field, successor.name)}; if they are unrelated, ${drop}`
    event
      .about(`${next.name}.${field.name}`, event.node.at('fields').at(successor.name))
      .refuse('breaking', 'alias_missing', `is gone, and seems to be renamed to ${successor.name}`, remedy)
  } else {
    const remedy = `${drop}, or give the field that replaces it ${aliasesFor(field, '')}`
    own.refuse('breaking', 'migration_missing', 'is removed, but senders may still send it', remedy)
  }
}
