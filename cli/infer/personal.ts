import { isIP } from 'node:net'
import { NAME, STREET } from '../../central/analytics/llm/name-patterns.ts'

// Guesses at what is personal, from names and from values. A guess that errs marks too much.

/** Splits `billingAddress.zip_code` into billing, address, zip and code. */
export const wordsOf = (text: string): string[] =>
  text
    .replace(/(\p{Ll}|\p{N})(\p{Lu})/gu, '$1 $2')
    .replace(/(\p{Lu})(\p{Lu}\p{Ll}{2})/gu, '$1 $2')
    .toLowerCase()
    .match(/[\p{L}\p{M}\p{N}]+/gu) ?? []

const anyOf = (...patterns: string[]): RegExp =>
  new RegExp(`(?:^| )(?:${patterns.join('|')})(?:e?s)?\\d*(?: |$)`)

const PERSON =
  'user|customer|client|member|person|contact|recipient|sender|owner|author|buyer|guest|visitor|patient|employee|friend|invitee|referrer|holder|cardholder|account'
const THING =
  'product|item|shop|store|plan|category|campaign|company|app|brand|variant|page|screen|event|feature|button|experiment|coupon|promotion|list|title|browser|os|country|region|method|status|type|industry|affiliation'

const IDENTIFYING = anyOf(
  '(?:first|last|middle|full|given|family|sur|nick|user|display|maiden|legal) ?name',
  `(?:${PERSON}|billing|shipping) (?:name|id)`,
  'e ?mail|login|handle|(?:user|anonymous|distinct|device|advertising|external) ?id|uid',
)
const PERSONAL = anyOf(
  'phone|telephone|tel|mobile|msisdn|fax|address|addr|street|city|zip|zipcode|postal|postcode',
  'ip|ipv4|ipv6|lat|latitude|lon|lng|longitude|location|coordinate|user ?agent|idfa|idfv|imei|fingerprint',
  'birth|birthday|birthdate|dob|age|gender|sex|ethnicity|race|religion|nationality|health|diagnosis|salary|income',
  'ssn|passport|(?:tax|national|vat) (?:id|number)|iban|card (?:number|no)|account number|cvv|cvc|last ?4',
  'password|secret|token|cookie|api ?key|session ?id|avatar|photo|picture|website|signature',
  'note|comment|message|text|body|feedback|description|bio|query|search|keyword',
)
const OF_A_THING = anyOf(THING)
const PRODUCT_KEY = anyOf('sku|product id|price')

/** Where a value is, as far as that tells what it is. */
export interface Place {
  keys: string[]
  /** The other keys of the object that has the value. */
  siblings: string[]
  isTrait: boolean
}

const textOf = (keys: string[]): string => keys.flatMap(wordsOf).join(' ')

function isPersonsName({ keys, siblings, isTrait }: Place): boolean {
  const words = keys.flatMap(wordsOf)
  if (!/^names?$/.test(words.at(-1) ?? '')) return false
  if (words.length > 1) return !OF_A_THING.test(words.at(-2) as string)
  return isTrait || !siblings.some((key) => PRODUCT_KEY.test(textOf([key])))
}

/** Whether the values at a place name people, so that no key or event name that repeats one may be printed. */
export const identifies = (place: Place): boolean =>
  IDENTIFYING.test(textOf(place.keys)) || isPersonsName(place)

export const hasPersonalName = (place: Place): boolean =>
  identifies(place) || PERSONAL.test(textOf(place.keys))

/** Longer text is not searched, and counts as free text. */
const LONGEST_LABEL = 200

const SHAPES: [what: string, pattern: RegExp][] = [
  ['mail addresses', /[^\s@](?:@|%40)[\p{L}\p{N}-]+\.\p{L}/u],
  [
    'phone numbers',
    /\+\d(?:[ ().-]{0,2}\d){6,}|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}(?![\w-])|^0\d(?:[ /-]?\d){7,}$/,
  ],
  ['card or account numbers', /^(?:\d[ -]?){15,19}$|^\d{3}-\d\d-\d{4}$|\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}/],
  ['street addresses', new RegExp(STREET, 'iu')],
  ['links with a query', /(?:^|\/\S*)\?\S+=/],
  ['free text', /(?:\S+\s+){7}\S/],
]
const WHOLE_NAME = new RegExp(`^(?:${NAME.source})$`, 'u')

/** Says what a text looks like, in the plural, if that is something personal. */
export function personalShapeOf(text: string, { keys }: Pick<Place, 'keys'>): string | undefined {
  if (text.length > LONGEST_LABEL) return 'free text'
  if (isIP(text) && !/version/.test(textOf(keys))) return 'IP addresses'
  const shape = SHAPES.find(([, pattern]) => pattern.test(text))?.[0]
  if (shape || !WHOLE_NAME.test(text)) return shape
  // A product's name looks like a person's. A key that ends in "name" has been judged by its place.
  const last = textOf(keys.slice(-1))
  return OF_A_THING.test(last) || /\bnames?$/.test(last) ? undefined : "people's names"
}

/**
 * Whether a key or an event's name looks as if a program had put a value into it. In a name that several people use,
 * a year or a number such as 100 is part of the name.
 */
export function holdsValue(name: string, isShared: boolean): boolean {
  if (name.length > 80 || /[@\p{C}]|%40|:\/\/|^\/|^[\d\s.,:+-]+$/u.test(name)) return true
  const isCode = (word: string): boolean =>
    /\d{3}|\d\D+\d+\D+\d/.test(word) &&
    !/^sha\d{3}$/.test(word) &&
    !(isShared && /^(?:\d{3}|20\d\d)$/.test(word))
  return (
    name.split(/[^\p{L}\p{N}]+/u).some(isCode) ||
    /\d+(?:[ .:/-]\d+){2}/.test(name) ||
    name.search(STREET) >= 0
  )
}
