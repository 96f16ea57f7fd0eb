import * as z from 'zod/mini'
import { preprocess } from './parse.ts'

// Parses a time as people, databases and other languages write it. An ambiguous time is never guessed at,
// because a grant's time decides whether it undoes a revocation. The patterns have no flags, because JSON
// Schema supports none.

const MONTHS = 'Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec'
const CLOCK = /([01]\d:?|2[0-3]:?|\d:)([0-5]\d)(?::?([0-5]\d)(?:[.,](\d+))?)?/.source
/** Go, JavaScript and Java put the zone's name after its offset. */
const ZONE =
  / ?(?:[Zz]|UTC|GMT|(?:UTC|GMT)?([+-](?:[01]\d|2[0-3])):?([0-5]\d)?(?: [A-Z]{3,5})?)(?: \(.+\)|\[.+\])?/
    .source

export const RFC_3339_FORM = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/
export const YEAR_FIRST = new RegExp(`^(\\d{4})[-/]?(0[1-9]|1[0-2])[-/]?([0-3]\\d)[Tt ]${CLOCK}${ZONE}$`)
/** A time with a month's name, as in HTTP and mail, or as JavaScript prints a date. */
export const NAMED_MONTH = new RegExp(
  `^(?:[A-Z][a-z]{2},? )?(\\d\\d? (?:${MONTHS})|(?:${MONTHS}) \\d\\d?,?) (\\d{4}) ${CLOCK}${ZONE}$`,
)

const twoDigits = (text: unknown): string => String(text).replace(/\D/g, '').padStart(2, '0')

function partsOf(text: string): (string | undefined)[] | undefined {
  const [, date, year, ...clock] = NAMED_MONTH.exec(text) ?? []
  if (!date) return YEAR_FIRST.exec(text)?.slice(1)
  const month = MONTHS.split('|').findIndex((name) => date.includes(name)) + 1
  return [year, twoDigits(month), twoDigits(date), ...clock]
}

/** Rewrites a time in the form of RFC 3339, and returns any other value as it is. The caller checks the calendar. */
export function toRfc3339(value: unknown): unknown {
  if (value instanceof Date) return value.toJSON() ?? value
  const parts = typeof value === 'string' && !RFC_3339_FORM.test(value) && partsOf(value.trim())
  if (!parts) return value
  const [year, month, day, hour, minute, second = '00', fraction, offset, offsetMinutes = '00'] = parts
  const zone = offset ? `${offset}:${offsetMinutes}` : 'Z'
  return `${year}-${month}-${day}T${twoDigits(hour)}:${minute}:${second}${fraction ? `.${fraction}` : ''}${zone}`
}

const AMBIGUITIES: [RegExp, string][] = [
  [/^\d+(\.\d+)?$/, 'a number may count seconds, milliseconds or days'],
  [/^\d\d?[./-]\d\d?[./-]\d\d/, 'the day or the month may come first'],
  [/:\d\d(\.\d+)? (?!UTC|GMT)[A-Z]{3,5}$/, "a zone's abbreviation may stand for several offsets"],
  [/^\d{4}[-/]\d\d[-/]\d\d([Tt ][\d:.,]+)?$|\d{4} [\d:]+$/, 'it has no time zone'],
]

/** Explains why a value is ambiguous as a time, if it is. The explanation never quotes the value. */
export function ambiguityOf(value: unknown): string | undefined {
  const text = typeof value === 'string' || typeof value === 'number' ? String(value).slice(0, 64) : ''
  return AMBIGUITIES.find(([form]) => form.test(text))?.[1]
}

/** A time that a person or another program wrote. It comes out as RFC 3339, with the offset that it had. */
export const Timestamp = preprocess(
  toRfc3339,
  z.iso.datetime({
    offset: true,
    error({ input }) {
      const ambiguity = ambiguityOf(input)
      return `${ambiguity ? `ambiguous, since ${ambiguity}` : 'not a time'}; write it like 2026-03-04T10:00:00Z`
    },
  }),
)
