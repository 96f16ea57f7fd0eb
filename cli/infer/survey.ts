import { isMapping } from '../../contracts/documents/source-node.ts'
import { TRAITS } from '../../contracts/external/mapping.ts'
import { MAX_PATH_STEPS } from '../../contracts/external/paths.ts'
import { SCALAR_TYPES } from '../../contracts/telemetry/scalar-types.ts'
import { identifies, type Place, personalShapeOf, wordsOf } from './personal.ts'

// These limits bound the memory, whatever the size of the file.
export const MAX_NAMES = 1000
const MAX_KEYS = 256
const MAX_SHAPES = 200_000
const MAX_KNOWN = 500_000
const MAX_EXAMPLES = 8
/** More ids than this are taken for several people's. */
const MAX_IDS = 8

export type Kind = 'bool' | 'integer' | 'float' | 'timestamp' | 'string' | 'object' | 'list'

const TIMESTAMP = SCALAR_TYPES.get('timestamp')?.({})

function kindOf(value: unknown): Kind {
  if (typeof value === 'boolean') return 'bool'
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'integer' : 'float'
  if (typeof value === 'string')
    return value.length < 80 && TIMESTAMP?.normalize(value) ? 'timestamp' : 'string'
  return Array.isArray(value) ? 'list' : 'object'
}

/** What the samples have at one place. */
export class Shape {
  readonly kinds = new Set<Kind>()
  readonly keys = new Map<string, Shape>()
  elements: Shape | undefined
  hasNull = false
  /** The object had more keys than are kept. */
  isOverfull = false
  /** What a value here looked like, if that was something personal. */
  resembles: string | undefined
  /** A few of the texts, in the form that `Survey.known` has. They are never printed. */
  readonly examples = new Set<string>()
  readonly #ids = new Set<string>()

  /** `accounts` has the account of each guest who signs in anywhere in the samples. */
  constructor(private readonly accounts: ReadonlyMap<string, string>) {}

  /** Whether the messages of at least two people have this place. */
  get isShared(): boolean {
    const people = new Set(Array.from(this.#ids, (id) => this.accounts.get(id) ?? id))
    return people.size > 1 || this.#ids.size > MAX_IDS
  }

  meet(id: string): void {
    if (this.#ids.size <= MAX_IDS) this.#ids.add(id)
  }
}

/** Case and punctuation do not count when a name is compared with a value. */
const plainOf = (text: string): string => wordsOf(text).join('')

/** The body of a request to `/v1/track` or its like need not say what it is. */
function typeOf(message: Record<string, unknown>): unknown {
  if (message.type !== undefined) return message.type
  if ('event' in message) return 'track'
  if ('previousId' in message) return 'alias'
  if ('groupId' in message) return 'group'
  if ('traits' in message) return 'identify'
  return 'properties' in message ? 'page' : undefined
}

/** Gathers the shapes of Segment's messages, by the external names that they would be mapped under. */
export class Survey {
  readonly events = new Map<string, Shape>()
  readonly #accounts = new Map<string, string>()
  /** The categories of consent, as the keys of this shape. */
  readonly consent = new Shape(this.#accounts)
  /** The ids, names and addresses of the people in the samples. */
  readonly known = new Set<string>()
  messages = 0
  /** How many values were no messages, and how many messages had a name beyond the limit. */
  readonly skipped = { foreign: 0, surplus: 0 }
  #shapes = 0

  add(message: unknown): void {
    const type = isMapping(message) ? typeOf(message) : undefined
    const name = type === 'track' ? (message as { event?: unknown }).event : type
    const isKnown = ['track', 'identify', 'page', 'screen', 'group', 'alias', 'batch'].includes(
      type as string,
    )
    if (
      !isMapping(message) ||
      !isKnown ||
      typeof name !== 'string' ||
      !name.trim() ||
      (type === 'track' && name === TRAITS)
    ) {
      this.skipped.foreign++
      return
    }
    if (type !== 'batch') this.messages++
    const ids = [message.userId, message.anonymousId, message.previousId].flatMap((id) =>
      (typeof id === 'string' && id !== '') || typeof id === 'number' ? `${id}` : [],
    )
    for (const id of ids) this.#know(id)
    const [person = '', ...formerIds] = ids
    for (const id of formerIds) this.#link(id, person)
    const context = isMapping(message.context) ? message.context : {}
    const root: Place = { keys: [], siblings: [], isTrait: false }
    if (isMapping(context.consent))
      this.#observe(this.consent, context.consent.categoryPreferences, root, person, 0)

    const observe = (external: string, value: unknown): void => {
      if (!this.events.has(external) && this.events.size < MAX_NAMES)
        this.events.set(external, new Shape(this.#accounts))
      const shape = this.events.get(external)
      if (!shape) this.skipped.surplus++
      else
        this.#observe(
          shape,
          isMapping(value) ? value : {},
          { ...root, isTrait: external === TRAITS },
          person,
          0,
        )
    }
    if (isMapping(context.traits)) observe(TRAITS, context.traits)
    if (type === 'identify' || type === 'group') observe(name, message.traits)
    else if (type !== 'alias' && type !== 'batch') observe(name, message.properties)
  }

  /** Of several accounts on one computer the first by name counts, so that the order of the samples does not. */
  #link(guest: string, account: string): void {
    const known = this.#accounts.get(guest)
    if (known === undefined ? this.#accounts.size < MAX_KNOWN : account < known)
      this.#accounts.set(guest, account)
  }

  #know(text: string): void {
    if (this.known.size >= MAX_KNOWN || text.length > 100) return
    for (const each of [text, text.split('@')[0] as string]) this.known.add(plainOf(each))
  }

  #observe(shape: Shape, value: unknown, place: Place, person: string, depth: number): void {
    shape.meet(person)
    if (value === null || value === undefined) {
      shape.hasNull = true
      return
    }
    const kind = kindOf(value)
    shape.kinds.add(kind)
    if (kind === 'string') this.#observeText(shape, value as string, place)
    if (depth >= MAX_PATH_STEPS) return
    if (Array.isArray(value)) {
      shape.elements ??= new Shape(this.#accounts)
      for (const each of value) this.#observe(shape.elements, each, place, person, depth + 1)
    } else if (isMapping(value)) {
      const siblings = Object.keys(value)
      for (const key of siblings) {
        if (!shape.keys.has(key) && shape.keys.size < MAX_KEYS && this.#shapes++ < MAX_SHAPES)
          shape.keys.set(key, new Shape(this.#accounts))
        const inner = shape.keys.get(key)
        if (!inner) shape.isOverfull = true
        else
          this.#observe(
            inner,
            value[key],
            { ...place, keys: [...place.keys, key], siblings },
            person,
            depth + 1,
          )
      }
    }
  }

  #observeText(shape: Shape, text: string, place: Place): void {
    shape.resembles ??= personalShapeOf(text, place)
    if (identifies(place)) this.#know(text)
    else if (shape.examples.size < MAX_EXAMPLES && text.length <= 100) shape.examples.add(plainOf(text))
  }
}
