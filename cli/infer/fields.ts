import { parsePath, withKey } from '../../contracts/external/paths.ts'
import { QUERY_FIELD } from '../../contracts/privacy/searches.ts'
import { hasPersonalName, holdsValue, type Place, wordsOf } from './personal.ts'
import type { Shape, Survey } from './survey.ts'

export interface DraftField {
  name: string
  type: string
  path: string
  /** Why the field looks personal, if it does. */
  personal: string | undefined
}

export interface DraftFields {
  fields: DraftField[]
  /** What was left out, and why, as sentences. */
  notes: string[]
}

/** Samples often have whole amounts where later messages have fractions. */
const AMOUNT =
  /^(?:price|revenue|total|subtotal|amount|value|tax|shipping|discount|cost|rate|rating|score|weight)s?$/
/** People use these as ids and names in examples, where they reveal nobody. */
const PLACEHOLDERS = ['test', 'user', 'demo', 'admin', 'guest', 'customer', 'example', 'anonymous']
const MOST_NESTED_KEYS = 48

/** Makes a name of the contract from any text, and adds it to those that are taken. */
export function freeName(text: string, fallback: string, taken: Set<string>): string {
  const words = wordsOf(text.normalize('NFKD').replace(/\p{M}/gu, '')).filter((word) => /^\w+$/.test(word))
  const stem = [...(/^[a-z]/.test(words[0] ?? '') ? [] : [fallback]), ...words].join('_').slice(0, 58)
  let name = stem
  for (let count = 2; taken.has(name); count++) name = `${stem}_${count}`
  taken.add(name)
  return name
}

const isKnown = (plain: string, { known }: Survey): boolean =>
  plain.length > 2 && known.has(plain) && !PLACEHOLDERS.includes(plain)

/**
 * Whether a key or an event's name must not be printed. One that several people use may well be somebody's name too,
 * as "price" is, but says nothing about them.
 */
export function isValue(name: string, { isShared }: Shape, survey: Survey): boolean {
  if (holdsValue(name, isShared)) return true
  const words = isShared ? [] : wordsOf(name)
  return words.some((_, from) =>
    [1, 2, 3, 4].some((count) => isKnown(words.slice(from, from + count).join(''), survey)),
  )
}

/** Whether an object is a table with data for keys, such as scores by player, and not a record with fields. */
function isKeyedByData({ keys, isOverfull, isShared }: Shape, survey: Survey): boolean {
  const entries = [...keys]
  const isTitled = ([key]: [string, Shape]): boolean => /^\p{Lu}\p{Ll}+(?: \p{Lu}[\p{L}'-]+)+$/u.test(key)
  if (isOverfull || keys.size > MOST_NESTED_KEYS || entries.some(([key, each]) => isValue(key, each, survey)))
    return true
  const own = entries.filter(([, each]) => !each.isShared)
  const isUniform =
    new Set(entries.map(([, { kinds }]) => [...kinds].join().replace('float', 'integer'))).size === 1
  if (isUniform && own.length > 0 && own.every(isTitled)) return true
  return isShared && own.length > 0 && (own.length === keys.size || (isUniform && own.length > keys.size / 2))
}

/** Returns the one plain type that takes every value, if there is one. */
function scalarOf(kinds: Shape['kinds'], keys: string[]): string | undefined {
  const isOnly = (...some: string[]): boolean =>
    kinds.size > 0 && [...kinds].every((kind) => some.includes(kind))
  if (isOnly('bool')) return 'bool'
  if (isOnly('timestamp')) return 'timestamp'
  if (isOnly('string', 'timestamp')) return 'string'
  if (isOnly('integer') && !AMOUNT.test(wordsOf(keys.at(-1) ?? '').at(-1) ?? '')) return 'i64'
  return isOnly('integer', 'float') ? 'f64' : undefined
}

/** Whether someone has an address, or how many messages they have, says nothing of what those are. */
function isOnlyAbout({ kinds }: Shape, { keys }: Place): boolean {
  const name = wordsOf(keys.at(-1) ?? '').join(' ')
  if (kinds.has('bool'))
    return /^(?:has|with) |(?:verified|enabled|confirmed|opt(?:ed)? (?:in|out))$/.test(name)
  return kinds.has('integer') && /^(?:num|number of) | (?:count|length|results)$/.test(name)
}

function whyPersonal(shape: Shape, place: Place, survey: Survey): string | undefined {
  if (isOnlyAbout(shape, place)) return undefined
  if (hasPersonalName(place)) return 'by its name'
  if (shape.resembles) return `it holds ${shape.resembles}`
  return [...shape.examples].some((text) => isKnown(text, survey))
    ? "it holds people's ids or names"
    : undefined
}

/** Drafts the flat fields of one event type, in the order of their paths. */
export function draftFields(root: Shape, isTrait: boolean, survey: Survey): DraftFields {
  const found: Omit<DraftField, 'name'>[] = []
  const notes: string[] = []

  const visitKeys = (entries: [string, Shape][], path: string, keys: string[]): void => {
    const siblings = entries.map(([key]) => key)
    for (const [key, shape] of entries.sort(([a], [b]) => (a < b ? -1 : 1))) {
      const inner = withKey(path, key)
      if (key && !key.includes('"') && parsePath(inner))
        visit(shape, inner, { keys: [...keys, key], siblings, isTrait })
      else notes.push(`A key${path && ` in ${path}`} is left out, since no path can name it.`)
    }
  }
  const visit = (shape: Shape, path: string, place: Place): void => {
    const { kinds, elements } = shape
    const add = (type: string, personal: string | undefined, from = path): void =>
      void found.push({ type: from.includes('[]') ? `list<${type}>` : type, path: from, personal })
    const scalar = scalarOf(kinds, place.keys)
    const listed =
      elements && kinds.size === 1 && !path.includes('[]') && scalarOf(elements.kinds, place.keys)
    if (scalar) add(scalar, whyPersonal(shape, place, survey))
    else if (listed)
      add(
        elements.hasNull ? `list<optional<${listed}>>` : `list<${listed}>`,
        whyPersonal(elements, place, survey),
      )
    else if (kinds.size === 0) notes.push(`${path} is left out, since no sample has a value there.`)
    else if (kinds.size > 1) notes.push(`${path} is left out, since its type differs between the samples.`)
    else if (elements) visit(elements, `${path}[]`, place)
    else if (!isKeyedByData(shape, survey)) visitKeys([...shape.keys], path, place.keys)
    else {
      const values = scalarOf(
        new Set([...shape.keys.values()].flatMap((each) => [...each.kinds])),
        place.keys,
      )
      if (values) add(`map<string, optional<${values}>>`, 'its keys are data')
      else notes.push(`${path} is left out, since its keys are data.`)
    }
  }

  const isCrowded = root.isOverfull || (root.isShared && root.keys.size > MOST_NESTED_KEYS)
  const plain = [...root.keys].filter(
    ([key, each]) => !isValue(key, each, survey) && (each.isShared || !isCrowded),
  )
  if (plain.length < root.keys.size || root.isOverfull)
    notes.push('Some properties are left out, since their keys look like values.')
  visitKeys(plain, '', [])

  // A property that has a usable name keeps it.
  const reserved = ['subject_id', QUERY_FIELD]
  const keeps = ({ path }: { path: string }): boolean =>
    /^[a-z][a-z0-9_]{0,63}$/.test(path) && !reserved.includes(path)
  const taken = new Set([...reserved, ...found.filter(keeps).map(({ path }) => path)])
  const fields = found.map((each) => ({
    ...each,
    name: keeps(each) ? each.path : freeName(each.path, 'field', taken),
  }))
  return { fields, notes: [...new Set(notes)] }
}
