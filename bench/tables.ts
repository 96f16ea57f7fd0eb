import { RANKS, type Reading } from './budgets.ts'
import type { Result } from './measure.ts'

// The results as the Markdown that docs/contributing/performance.md holds.

const figure = (value: number): string => value.toLocaleString('en', { maximumSignificantDigits: 3 })
const withSpread = (value: number, spread: number): string =>
  `${figure(value)} (${Math.round(100 * spread)}%)`

function withTargets({ ratio, at_least, aim }: Result): string {
  const targets = [at_least && `at least ${at_least}`, aim && `aim ${aim}`].filter(Boolean)
  return targets.length > 0 ? `${figure(ratio)} (${targets.join(', ')})` : figure(ratio)
}

function markdown(head: string[], rows: string[][]): string {
  if (rows.length === 0) return ''
  return `${[head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n')}\n`
}

export function resultTable(results: Result[], sides = ['Pulse', 'baseline']): string {
  const notesOf = ({ figures }: Result): string[] =>
    Object.entries(figures).map(([name, value]) => `${name.replaceAll('_', ' ')} ${figure(value)}`)
  const rows = results.map((result) => [
    `\`${result.name}\``,
    result.unit,
    withSpread(result.pulse, result.pulse_spread),
    withSpread(result.baseline, result.baseline_spread),
    withTargets(result),
    notesOf(result).join(', '),
  ])
  const width = rows.some((cells) => cells.at(-1)) ? undefined : -1
  return markdown(
    ['row', 'unit', ...sides, 'ratio', 'also'].slice(0, width),
    rows.map((cells) => cells.slice(0, width)),
  )
}

export function readingTable(readings: Reading[]): string {
  const rows = readings.map((each) => [
    each.name,
    each.per_second ? figure(each.per_second) : '',
    each.unit,
    ...RANKS.map((rank) => {
      const limit = each.budget[rank]
      return limit ? `${figure(each[rank])} (${figure(limit)})` : figure(each[rank])
    }),
    each.is_met ? 'yes' : 'no',
  ])
  return markdown(['what', 'calls a second', 'unit', ...RANKS.map((rank) => `${rank} (budget)`), 'met'], rows)
}
