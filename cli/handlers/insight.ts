import type * as z from 'zod'
import { MIN_GROUP } from '../../central/analytics/insights/disclosure.ts'
import {
  ATTRIBUTION,
  type Coverage,
  FUNNEL,
  HOLDOUT,
  type HoldoutReport,
  type PeriodQuestion,
  RETENTION,
} from '../../protocols/admin/insights.ts'
import type { RequestOf } from '../../protocols/admin/operation.ts'
import { callWithProgress } from '../network/admin-client.ts'
import type { CentralOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { columns } from '../terminal/columns.ts'
import type { Output } from '../terminal/output.ts'

type Options = CentralOptions & z.input<typeof PeriodQuestion>
type WindowOptions = Options & { withinDays?: number }
type RetentionOptions = Options & Pick<RequestOf<typeof RETENTION>, 'returning' | 'interval' | 'intervals'>

const count = (people: number | null): string => String(people ?? `<${MIN_GROUP}`)
const percent = (share: number | null): string => (share === null ? '-' : `${Math.round(100 * share)}%`)

const scopeOf = ({ from, to, cohort, channel }: Options) => ({ from, to, cohort, channel })

function show(output: Output, insight: Coverage, rows: string[][]): undefined {
  output.result(insight, columns(rows))
  output.note(`From ${insight.from} to ${insight.to}. People are counted to the nearest ${MIN_GROUP}.`)
  for (const caveat of insight.caveats) output.note(`warning: ${caveat}`)
}

export const funnel: CommandHandler<WindowOptions, [string[]]> = async (output, options, steps) => {
  const question = { ...scopeOf(options), steps, within_days: options.withinDays }
  const insight = await callWithProgress(output, options, FUNNEL, question)
  show(output, insight, [
    ['step', 'people', 'of first', 'of previous'],
    ...insight.steps.map((step) => [
      step.event,
      count(step.people),
      percent(step.of_first),
      percent(step.of_previous),
    ]),
  ])
}

export const retention: CommandHandler<RetentionOptions, [string]> = async (output, options, start) => {
  const { returning, interval, intervals } = options
  const question = { ...scopeOf(options), start, returning, interval, intervals }
  const insight = await callWithProgress(output, options, RETENTION, question)
  show(output, insight, [
    [insight.interval, 'people', ...(insight.rows[0]?.returned ?? []).map((_, index) => `+${index + 1}`)],
    ...insight.rows.map((row) => [
      row.started,
      count(row.people),
      ...row.returned.map(({ share }) => percent(share)),
    ]),
  ])
}

export const attribution: CommandHandler<WindowOptions, [string, string]> = async (
  output,
  options,
  dimension,
  conversion,
) => {
  const question = { ...scopeOf(options), dimension, conversion, within_days: options.withinDays }
  const insight = await callWithProgress(output, options, ATTRIBUTION, question)
  const { rows, other } = insight
  show(output, insight, [
    [dimension, 'people', 'converted', 'share'],
    ...[...rows, { ...other, value: '(other)' }].map((row) => [
      row.value,
      count(row.people),
      count(row.converted),
      percent(row.share),
    ]),
  ])
}

function differenceText({ difference }: HoldoutReport): string {
  if (!difference) return '-'
  const { value, interval, is_clear } = difference
  return `${value} [${interval.join(', ')}], ${is_clear ? 'clear if you look only once' : 'may be chance'}`
}

export const holdout: CommandHandler<Omit<Options, 'cohort'>, [string]> = async (output, options, metric) => {
  const { from, to, channel } = options
  const insight = await callWithProgress(output, options, HOLDOUT, { from, to, channel, metric })
  show(output, insight, [
    [insight.metric, 'people', 'mean', 'difference, and its 95% interval'],
    ['held out', count(insight.held_out.people), `${insight.held_out.mean ?? '-'}`, ''],
    ['others', count(insight.others.people), `${insight.others.mean ?? '-'}`, differenceText(insight)],
  ])
}
