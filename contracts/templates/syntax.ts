import { parse } from 'handlebars/dist/cjs/handlebars/compiler/base.js'
import type { Report } from '../../policy/catalog.ts'
import { messageOf } from '../../protocols/errors.ts'
import type { Place } from '../place.ts'

export const MAX_TEXT_LENGTH = 100_000

/** One Handlebars text of a template. */
export interface Parsed {
  text: string
  program: hbs.AST.Program
  /** Every locale walks the same text, so a mistake at one place is reported only the first time. */
  reportAt(at: hbs.AST.Node | number): Report
}

interface ParseFailure {
  lineNumber?: number
  column?: number
}

/** Handlebars lists the tokens that it expected, which tells an author little. */
function explain(error: unknown, text: string): string {
  const message = messageOf(error)
  if (error instanceof RangeError) return 'this is nested too deep'
  if (!/^(?:Parse|Lexical) error/.test(message)) return message.replace(/ - \d+:\d+$/, '')
  if (/got 'EOF'$/.test(message) && /\{\{~?[#^]/.test(text) && message.includes('OPEN_ENDBLOCK'))
    return 'a block is never closed; end it, as in {{/if}}'
  return `this is not Handlebars, near "${message.split('\n')[1]}"; a tag looks like {{params.name}}`
}

export function parseText(place: Place): Parsed | undefined {
  const text = place.value
  if (typeof text !== 'string') return undefined
  if (text.length > MAX_TEXT_LENGTH)
    return void place.report('limit', `a template's text has at most ${MAX_TEXT_LENGTH} characters`)
  const lineStarts = [0, ...[...text.matchAll(/\r\n?|\n/g)].map(({ index, 0: end }) => index + end.length)]
  const offsetOf = ({ line, column }: hbs.AST.Position): number => (lineStarts[line - 1] ?? 0) + column
  const reported = new Set<string>()
  const reportAt: Parsed['reportAt'] = (at) => (code, message) => {
    const offset = typeof at === 'number' ? at : offsetOf(at.loc.start)
    const key = `${offset} ${message}`
    if (!reported.has(key)) place.reportAt(offset)(code, message)
    reported.add(key)
  }
  try {
    return { text, program: parse(text), reportAt }
  } catch (error) {
    const { lineNumber = Number(/on line (\d+)/.exec(messageOf(error))?.[1] ?? 1), column } =
      error as ParseFailure
    const start = offsetOf({ line: lineNumber, column: column ?? 0 })
    const tag = column === undefined ? text.indexOf('{{', start) : start
    return void reportAt(tag < 0 ? Math.max(text.lastIndexOf('{{'), 0) : tag)(
      'template_syntax',
      explain(error, text),
    )
  }
}
