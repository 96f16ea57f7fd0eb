import { PulseError } from '../../protocols/errors.ts'
import { PurposeName, withoutNulls } from '../../protocols/telemetry/batch.ts'
import { PLACEHOLDER_ID } from '../../protocols/telemetry/ids.ts'
import { parseYesNo } from '../../protocols/telemetry/yes-no.ts'
import { toRfc3339 } from '../../protocols/timestamps.ts'
import { type Csv, type CsvRow, columnKey, isMissing, UNREADABLE } from '../files/csv.ts'

// Reads a table of people, in which each row stands for lines of NDJSON. No problem quotes a cell, because a cell may
// identify a person.

const KNOWN = new Map(
  Object.entries({
    identity: 'identity',
    tenant: 'tenant',
    email: 'email',
    emailaddress: 'email',
    changedat: 'changed_at',
    changeid: 'change_id',
  }),
)
/** A column `profile:first_name` holds a profile value. No purpose has a colon in its name. */
const PROFILE = /^profile:_?([a-z]\w*)$/
/** Matches a long number that a spreadsheet has rounded, so that its last digits are lost. */
const ROUNDED = /^\d([.,]\d+)?E\+\d+$/i
/** Matches an integer with decimals added, as some tools write a column of integers that has an empty cell. */
const DECIMAL = /^\d+[.,]0+$/

export interface ConsentRow {
  value: unknown
  problem?: string | undefined
}

/** Returns the function that reads a row. Every other column than `KNOWN`'s and `PROFILE`'s is a purpose. */
export function consentTable(file: string, { columns }: Csv): (row: CsvRow) => ConsentRow[] {
  const names = columns.map(
    (column) => KNOWN.get(columnKey(column).replaceAll('_', '')) ?? column.toLowerCase().replace(/\s+/g, '_'),
  )
  const refuse = (message: string): never => {
    throw new PulseError('malformed', `${file}: ${message}`)
  }
  for (const [index, name] of names.entries()) {
    if (name && names.indexOf(name) !== index) refuse(`two columns mean ${name}; remove one`)
    if (name && !PROFILE.test(name) && !PurposeName.safeParse(name).success)
      refuse(`the column "${columns[index]}" is not the name of a purpose; rename or remove it`)
  }
  const purposes = names.filter((name) => name && !PROFILE.test(name) && ![...KNOWN.values()].includes(name))
  const values = names.filter((name) => PROFILE.test(name))
  if (purposes.length + values.length === 0 && !names.includes('email'))
    refuse('expected a column for email, or one for each purpose')

  return ({ cells, alignmentProblem }) => {
    // Not even a "no" is taken from such a row, because it may be under the wrong purpose.
    if (alignmentProblem)
      return [{ value: {}, problem: `the row ${alignmentProblem}, so nothing of it is sent` }]
    const identity = cells[names.indexOf('identity')]
    if (!identity) return [{ value: {}, problem: 'identity is empty' }]
    if (ROUNDED.test(identity))
      return [{ value: {}, problem: 'the spreadsheet has rounded this identity; format its column as text' }]
    const cell = (name: string): string | undefined => {
      const text = cells[names.indexOf(name)] ?? ''
      return isMissing(text) ? undefined : text
    }
    let rowProblem: string | undefined
    if (cells.some((text) => text.includes(UNREADABLE)))
      rowProblem = 'the row is not UTF-8; save the file as "CSV UTF-8"'
    else if (DECIMAL.test(identity))
      rowProblem = 'the identity has been saved with decimals; format its column as text'

    const answers = purposes.flatMap((name) => (cell(name) ? [[name, parseYesNo(cell(name))] as const] : []))
    const [unclear] = answers.find(([, answer]) => answer === undefined) ?? []
    const problem =
      rowProblem ?? (unclear && `${unclear} is neither yes nor no; if it is not a purpose, remove the column`)
    const [email, changed_at] = [cell('email'), toRfc3339(cell('changed_at'))]
    const consent = withoutNulls({
      identity,
      tenant: cell('tenant'),
      consent: Object.fromEntries(answers),
      changed_at,
      change_id: cell('change_id'),
    })
    // The case counts here, since people are called Nan, Null and Na.
    const profile = values.flatMap((name) => {
      const text = cells[names.indexOf(name)]
      return text && !PLACEHOLDER_ID.test(text) ? [[name.replace(PROFILE, '$1'), text] as const] : []
    })
    return [
      ...(answers.length > 0 ? [{ value: consent, problem }] : []),
      ...(email ? [{ value: { identity, contact: { email }, changed_at }, problem: rowProblem }] : []),
      ...(profile.length > 0
        ? [{ value: { identity, profile: Object.fromEntries(profile), changed_at }, problem: rowProblem }]
        : []),
    ]
  }
}
