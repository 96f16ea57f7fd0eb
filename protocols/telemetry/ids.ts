import * as z from 'zod/mini'
import { preprocess } from '../parse.ts'

// The names that a sender gives to people, tenants, events and revocations.

/**
 * What languages, databases and spreadsheets print for a missing value. The match is case-sensitive, because
 * Nan and Nil are people's names.
 */
const NO_VALUE = [
  /undefined|null|NULL|None|none|nil|NaN|nan|NA|N\/A|n\/a|\\N|[Tt]rue|TRUE|[Ff]alse|FALSE|Array|Optional\.empty/,
  /[<(](?:null|nil|NA|no value)[>)]|%!\w\(<nil>\)|#(?:N\/A|REF!|VALUE!|NAME\?)|\{\}|\[\]|0{8}(?:-0000){3}-0{12}|0{24}/,
  // A template that was never filled in. A GUID in braces does not match.
  /\$\{.*\}|\{\{.*\}\}|\{[A-Za-z_.]+\}/,
  // A template that was filled in with nothing. Other prefixes are left alone, since dev-null is somebody's name.
  /(?:.*[-_:|/])?(?:undefined|<nil>|\[object \w+\])|(?:user|customer|account|member)[-_:|/](?:null|None|nil|NaN|nan)?/,
]
/** What frameworks call whoever is not signed in. */
const NOBODY = /[Aa]nonymous(?:User)?|ANONYMOUS|[Gg]uest|[Uu]nknown|UNKNOWN|not_authenticated|-1/

/** Combines patterns. They have no flags, because JSON Schema supports none. */
const anyOf = (forms: RegExp[]): RegExp =>
  new RegExp(`^\\s*(?:["']?(?:${forms.map(({ source }) => source).join('|')})?["']?\\s*)$`)

export const PLACEHOLDER_ID = anyOf(NO_VALUE)
export const PLACEHOLDER_IDENTITY = anyOf([...NO_VALUE, NOBODY])

/** The patterns backtrack, so they are never run on a text that is too long for an id. */
const matches = (placeholder: RegExp, value: unknown): boolean =>
  typeof value === 'string' && value.length <= 256 && placeholder.test(value)

const integerAsText = (value: unknown): unknown =>
  Number.isSafeInteger(value) || typeof value === 'bigint' ? String(value) : value

const idText = (form: RegExp) =>
  z
    .string({
      // JSON.parse has rounded such a number, and the sender's own program may have done so before.
      error: ({ input }) =>
        Number.isInteger(input)
          ? 'an integer of 2^53 or more may have lost digits; write it as a string'
          : 'expected a string or an integer',
    })
    .check(z.regex(form, 'expected 1 to 256 characters, and no control characters'))

/**
 * The text of an id. NUL is excluded because databases refuse it, and lone surrogates because UTF-8 cannot
 * encode them.
 */
export const OpaqueText = idText(/^[^\p{Cc}\p{Cs}]{1,256}$/u)

/**
 * An anonymous id, which an app makes up for a guest, is kept with this mark before it. No account's identity
 * holds a control character, so the same text never names both a guest and an account.
 */
const ANONYMOUS_MARK = '\u001e'
const IdentityText = idText(new RegExp(`^${ANONYMOUS_MARK}?[^\\p{Cc}\\p{Cs}]{1,256}$`, 'u'))

export const isAnonymous = (identity: string): boolean => identity.startsWith(ANONYMOUS_MARK)

/** Returns an identity as people write it. */
export const asWritten = (identity: string): string | { anonymous_id: string } =>
  isAnonymous(identity) ? { anonymous_id: identity.slice(1) } : identity

function identityAsText(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return integerAsText(value)
  if (!('anonymous_id' in value) || Object.keys(value).length > 1) return value
  const id = integerAsText(value.anonymous_id)
  return typeof id === 'string' ? ANONYMOUS_MARK + id : id
}

const harmOf = (harm: string): string => `a placeholder such as "undefined" or "null" ${harm}`

const refusing = (placeholder: RegExp, harm: string) =>
  OpaqueText.check(z.refine((text) => !matches(placeholder, text), harmOf(harm)))

/**
 * Who a person is to the product: an account's id, or `{anonymous_id}` for a guest. Only identity mapping may keep
 * one. An integer is the same as its digits.
 */
export const Identity = preprocess(identityAsText, IdentityText.brand<'Identity'>())
export type Identity = z.infer<typeof Identity>

const POOLS_STRANGERS = "would pool strangers into one person; send the person's own id"

/** An account under which something new may be stored. Any `Identity` can be looked up, revoked and erased. */
export const RealIdentity = preprocess(
  integerAsText,
  refusing(PLACEHOLDER_IDENTITY, POOLS_STRANGERS).brand<'Identity'>(),
)

/** Whom a service's item is about: a `RealIdentity`, or a guest whose anonymous id is no placeholder either. */
export const ItemIdentity = preprocess(
  identityAsText,
  IdentityText.check(
    z.refine(
      (text) => !matches(PLACEHOLDER_IDENTITY, isAnonymous(text) ? text.slice(1) : text),
      harmOf(POOLS_STRANGERS),
    ),
  ).brand<'Identity'>(),
)

export const EventId = preprocess(
  integerAsText,
  refusing(PLACEHOLDER_ID, "would make different events count as one; send the event's own id"),
)

/**
 * The id of a tenant or of a change of consent. A placeholder is treated as absent, because as an id it would
 * make a new revocation look like an old one.
 */
export const OptionalId = z.optional(
  preprocess(
    (value) => (matches(PLACEHOLDER_ID, value) || value === null ? undefined : integerAsText(value)),
    z.optional(OpaqueText),
  ),
)

/** An id as an app gives it. */
export type GivenId = string | number | bigint

/** A person as a backend names them. */
export type GivenIdentity = GivenId | { anonymous_id: GivenId }
