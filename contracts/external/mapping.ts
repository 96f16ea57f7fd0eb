import type { ActionType } from '../actions/read.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { namesOf } from '../evolution/aliases.ts'
import type { Purpose } from '../privacy/purposes.ts'
import type { Field } from '../telemetry/fields.ts'
import type { ProfileField } from '../telemetry/profile.ts'
import { type EventType, nodeOfEvent } from '../telemetry/read.ts'
import { DeclaredPaths, EACH, PATH_HINT, type Path, parsePath } from './paths.ts'

/** The external name of the event types that record a person's traits. Several types may have it. */
export const TRAITS = 'identify'

export interface MappedField<F = Field> {
  field: F
  /** The value is the first that any of these paths has. */
  paths: readonly Path[]
}

export interface MappedEvent {
  type: EventType
  /** The fields that are not personal. Those that are personal are never read. */
  fields: readonly MappedField[]
  declared: DeclaredPaths
  /** Where a webhook names the person, if the contract says. */
  identityFrom: Path | undefined
}

/** How the messages of other systems become events, consent, addresses and profile values. */
export interface ExternalMapping {
  /** The event types by their external names, and by their own. */
  events: ReadonlyMap<string, MappedEvent>
  traitEvents: readonly MappedEvent[]
  profile: readonly MappedField<ProfileField>[]
  /** Whether the trait `email` is kept. It is only if some action sends a message. */
  takesAddress: boolean
  declaredTraits: DeclaredPaths
  /** The purposes that a consent category stands for, by its name. A purpose's own name stands for itself. */
  purposes: ReadonlyMap<string, readonly string[]>
}

const atKey = (name: string): Path => ({ isFromRoot: false, steps: [name] })

const namesIn = (node: SourceNode): [string, SourceNode][] =>
  node
    .at('external_names')
    .items()
    .flatMap((item): [string, SourceNode][] => (typeof item.value === 'string' ? [[item.value, item]] : []))

function readPath(node: SourceNode, isList: boolean): Path | undefined {
  if (typeof node.value !== 'string') return undefined
  const path = parsePath(node.value)
  if (!path) node.report('invalid_value', PATH_HINT)
  else if (path.steps.includes(EACH) && !isList)
    node.report(
      'type',
      'a path with [] gives a list, so it needs a type such as list<string>; [0] takes the first',
    )
  return path
}

function declare(declared: DeclaredPaths, paths: readonly Path[]): void {
  for (const { isFromRoot, steps } of paths) if (!isFromRoot) declared.add(steps)
}

function readEvent(type: EventType, node: SourceNode, declared: DeclaredPaths): MappedEvent {
  const fields = type.fields.values().map((field) => {
    const isList = field.type.element !== undefined && !field.type.key
    const path = readPath(node.at('fields').at(field.name).at('from'), isList)
    return { field, paths: path ? [path] : namesOf(field).map(atKey) }
  })
  const identityFrom = readPath(node.at('identity_from'), false)
  declare(declared, [...fields.flatMap(({ paths }) => paths), ...(identityFrom ? [identityFrom] : [])])
  return { type, fields: fields.filter(({ field }) => !field.pii), declared, identityFrom }
}

/** Segment spells its reserved traits as `firstName`, and takes `first_name` for the same. */
const camelCase = (name: string): string => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase())

interface Parts {
  events: ReadonlyMap<string, EventType>
  eventsByEveryName: ReadonlyMap<string, EventType>
  profile: ReadonlyMap<string, ProfileField>
  purposes: ReadonlyMap<string, Purpose>
  actions: ReadonlyMap<string, ActionType>
}

/** Reads `external_names`, `from` and `identity_from`. */
export function readExternalMapping(
  parts: Parts,
  telemetry: SourceNode,
  purposesNode: SourceNode,
): ExternalMapping {
  const events = new Map<string, MappedEvent>()
  const traitEvents: MappedEvent[] = []
  const declaredTraits = new DeclaredPaths()
  for (const type of parts.events.values()) {
    const node = nodeOfEvent(telemetry, type.name)
    const names = namesIn(node)
    const holdsTraits = names.some(([name]) => name === TRAITS)
    const mapped = readEvent(type, node, holdsTraits ? declaredTraits : new DeclaredPaths())
    if (holdsTraits) traitEvents.push(mapped)
    for (const name of namesOf(type)) events.set(name, mapped)
    for (const [name, item] of names) {
      const owner = events.get(name)?.type ?? parts.eventsByEveryName.get(name) ?? type
      if (owner !== type) item.report('duplicate', `"${name}" is already a name of ${owner.name}`)
      else if (name !== TRAITS) events.set(name, mapped)
    }
  }

  const profile = [...parts.profile.values()].map((field) => {
    const path = readPath(telemetry.at('profile').at(field.name).at('from'), false)
    return { field, paths: path ? [path] : [...new Set([field.name, camelCase(field.name)])].map(atKey) }
  })
  for (const { paths } of profile) declare(declaredTraits, paths)
  const takesAddress = [...parts.actions.values()].some(({ sideEffect }) => sideEffect === 'outbound_message')
  if (takesAddress) declaredTraits.add(['email'])

  const purposes = new Map<string, string[]>()
  for (const name of parts.purposes.keys()) {
    const categories = namesIn(purposesNode.at('purposes').at(name)).map(([category]) => category)
    for (const category of [name, ...categories])
      purposes.set(category, [...(purposes.get(category) ?? []), name])
  }
  return { events, traitEvents, profile, takesAddress, declaredTraits, purposes }
}
