import type { Bundle } from '../bundle.ts'
import type { Purpose } from '../privacy/purposes.ts'
import { type EventType, nodeOfEvent } from '../telemetry/read.ts'
import { type ChangeRecorder, isSame } from './change.ts'
import { diffFields, diffFieldType } from './field-changes.ts'
import { aliasesFor, checkRename, matchByName } from './match-by-name.ts'

const fieldNames = ({ fields }: EventType): string[] =>
  fields
    .values()
    .map(({ storedName }) => storedName)
    .sort()

/** Compares the event types, for everything that affects a sender of `old` or the events stored under it. */
export function diffEvents(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const about = (name: string): ChangeRecorder =>
    recorder.about(name, nodeOfEvent(next.nodes.telemetry, name))
  const { kept, added, removed } = matchByName(old.events.values(), next.events.values())

  for (const [before, event] of kept) {
    const [own, oldNode] = [about(event.name), nodeOfEvent(old.nodes.telemetry, before.name)]
    checkRename(before, event, own)
    own.reviewMeaning(oldNode)
    own.reviewKeys('enrichment', oldNode, ['external_names', 'identity_from'])
    diffPurpose(before, next.purposes.get(event.purpose) as Purpose, own)
    diffCollectionSettings(before, event, own)
    diffFields({ old: before, next: event }, oldNode, own)
  }
  for (const event of added) about(event.name).allow('additive', 'added', 'is a new event type')

  const drop = (name: string): string => `add the migration step "drop_event: { event: ${name} }"`
  for (const event of removed) {
    const own = about(event.name)
    const successor = added.find((each) => isSame(fieldNames(each), fieldNames(event)))
    if (next.droppedEvents.has(event.storedName))
      own.allow('breaking', 'dropped', 'is dropped, and is rejected under every version')
    else if (successor) {
      const remedy = `give ${successor.name} ${aliasesFor(event, successor.name)}; if they are unrelated, ${drop(event.storedName)}`
      own.refuse('breaking', 'alias_missing', `is gone, and seems to be renamed to ${successor.name}`, remedy)
    } else
      own.refuse(
        'breaking',
        'migration_missing',
        'is removed, but senders may still send it',
        drop(event.storedName),
      )
  }
  for (const name of old.droppedEvents) {
    if (next.droppedEvents.has(name)) continue
    const remedy = 'keep its drop_event step; a new event type needs a new name'
    about(name).refuse('breaking', 'migration_lost', 'was dropped, and may still be stored', remedy)
  }
}

/**
 * Compares fields with a bundle that was rolled back. Nobody sends under that bundle any more, but its events are
 * still stored under their fields' names.
 */
export function diffStoredFields(abandoned: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  for (const [before, event] of matchByName(abandoned.events.values(), next.events.values()).kept) {
    const fields = nodeOfEvent(next.nodes.telemetry, event.name).at('fields')
    for (const [stored, field] of matchByName(before.fields.values(), event.fields.values()).kept)
      if (stored.storedName === field.storedName)
        diffFieldType(
          stored,
          field,
          event,
          recorder.about(`${event.name}.${field.name}`, fields.at(field.name)),
        )
  }
}

function diffPurpose(old: EventType, { name, defaultGranted }: Purpose, recorder: ChangeRecorder): void {
  if (old.purpose === name) return
  const predicate = `moves from the purpose ${old.purpose} to ${name}`
  if (defaultGranted) {
    const loss = `${predicate}, which is granted by default, so it would be collected from those who said no`
    recorder.refuse('breaking', 'refusals_lost', loss, `keep "purpose: ${old.purpose}"`)
  } else recorder.review('semantic', 'purpose_changed', predicate)
}

/**
 * Compares allowed sources, retention and sampling. An old sender is held to the stricter of the two versions, so
 * none of these changes needs a migration.
 */
function diffCollectionSettings(old: EventType, next: EventType, recorder: ChangeRecorder): void {
  const only = (ours: EventType, theirs: EventType): string =>
    ours.allowedSources.filter((source) => !theirs.allowedSources.includes(source)).join(', ')
  if (only(next, old)) recorder.review('additive', 'source_added', `may now come from ${only(next, old)}`)
  if (only(old, next))
    recorder.review('breaking', 'source_removed', `is rejected from ${only(old, next)}, under every version`)
  if (old.retentionDays !== next.retentionDays)
    recorder.review(
      'additive',
      'retention_changed',
      `has a retention of ${next.retentionDays} days, not ${old.retentionDays}, also for the events that are already stored`,
    )
  const sampling = ({ sampleRate, sampleStrategy }: EventType): string =>
    sampleRate === 1 ? 'all' : `a ${sampleStrategy} sample of ${sampleRate}`
  if (sampling(old) !== sampling(next))
    recorder.review('semantic', 'sampling_changed', `keeps ${sampling(next)}, not ${sampling(old)}`)
}
