import { PulseError } from '../../protocols/errors.ts'
import { PurposeName } from '../../protocols/telemetry/batch.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import { type Csv, type CsvRow, columnKey } from '../csv.ts'

// A table of people: a row says what lines of NDJSON would. No problem quotes a cell, which may name a person.

const KNOWN = new Map(
  Object.entries({
    identity: 'identity',
    email: 'email',
    emailaddress: 'email',
    changedat: 'changed_at',
    changeid: 'change_id',
  }),
)
const ANSWERS = new Map([
  ...['true', 'yes', 'y', '1'].map((word) => [word, true] as const),
  ...['false', 'no', 'n', '0'].map((word) => [word, false] as const),
])
/** What a spreadsheet makes of a long number. Its last digits are lost. */
const ROUNDED = /^\d[.,]\d+E\+\d+$/

export interface Statement {
  value: object
  problem?: string | undefined
}

/** A grant undoes a revocation by its time, so a time that can be read in two ways is not guessed at. */
function readTime(cell: string): { time?: string; problem?: string } {
  const time = cell
    .replace(/^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(?![:\d])/, '$1T$2:00')
    .replace(/^(\d{4}-\d\d-\d\d) /, '$1T')
    .replace(/ ?(UTC|Z)$/, 'Z')
    .replace(
      /(:\d\d(?:\.\d+)?) ?([+-]\d\d):?(\d\d)?$/,
      (_, end, hours, minutes = '00') => `${end}${hours}:${minutes}`,
    )
  if (Rfc3339.safeParse(time).success) return { time }
  let flaw = 'is not a time'
  if (/^\d{1,2}[./-]\d{1,2}[./-]\d{2,4}/.test(cell))
    flaw = 'is ambiguous: the day or the month may come first'
  else if (/^\d{4}-\d\d-\d\d([ T][\d:.]+)?$/.test(cell)) flaw = 'is ambiguous: it has no time zone'
  return { problem: `changed_at ${flaw}; write it like 2026-03-04T10:00:00Z` }
}

/** Every column that is not known is a purpose. Returns the reader of a row. */
export function consentTable(file: string, { columns }: Csv): (row: CsvRow) => Statement[] {
  const names = columns.map(
    (column) => KNOWN.get(columnKey(column).replaceAll('_', '')) ?? column.toLowerCase().replace(/\s+/g, '_'),
  )
  const refuse = (message: string): never => {
    throw new PulseError('malformed', `${file}: ${message}`)
  }
  for (const [index, name] of names.entries()) {
    if (name && names.indexOf(name) !== index) refuse(`two columns mean ${name}; remove one`)
    if (name && !PurposeName.safeParse(name).success)
      refuse(`the column "${columns[index]}" is not the name of a purpose; rename or remove it`)
  }
  const purposes = names.filter((name) => name && ![...KNOWN.values()].includes(name))
  if (purposes.length === 0 && !names.includes('email'))
    refuse('expected a column for email, or one for each purpose')

  return ({ cells, misfit }) => {
    // Not even a "no" is taken from it, since it may stand under the wrong purpose.
    if (misfit) return [{ value: {}, problem: `the row ${misfit}, so nothing of it is sent` }]
    const cell = (name: string): string | undefined => cells[names.indexOf(name)] || undefined
    const [identity, email, changedAt] = [cell('identity'), cell('email'), cell('changed_at')]
    if (!identity) return [{ value: {}, problem: 'identity is empty' }]
    if (ROUNDED.test(identity))
      return [{ value: {}, problem: 'the spreadsheet has rounded this identity; format its column as text' }]
    const { time: changed_at, problem: untimely } = changedAt ? readTime(changedAt) : {}

    const answers = purposes.flatMap((name) => {
      const word = cell(name)?.toLowerCase()
      return word ? [[name, ANSWERS.get(word)] as const] : []
    })
    const [unclear] = answers.find(([, answer]) => answer === undefined) ?? []
    const problem = unclear
      ? `${unclear} is neither yes nor no; if it is not a purpose, remove the column`
      : untimely
    const consent = {
      identity,
      consent: Object.fromEntries(answers),
      changed_at,
      change_id: cell('change_id'),
    }
    return [
      ...(answers.length > 0 ? [{ value: consent, problem }] : []),
      ...(email ? [{ value: { identity, contact: { email }, changed_at }, problem: untimely }] : []),
    ]
  }
}
