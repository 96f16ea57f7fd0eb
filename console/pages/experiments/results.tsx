import type { EChartsOption } from 'echarts'
import type { ReactNode } from 'react'
import { MIN_GROUP } from '../../../contracts/privacy/disclosure.ts'
import {
  type ExperimentReport,
  REPORT_EXPERIMENT,
  type Readout,
} from '../../../protocols/admin/experiments.ts'
import type { Interval } from '../../../protocols/admin/fields.ts'
import { useViewer } from '../../node/caller.ts'
import { Chart, COLORS } from '../../parts/chart.tsx'
import { Loaded } from '../../parts/loaded.tsx'
import { Empty, Notice, Panel } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { count, decimal, percent, State, Time, type Tone } from '../../parts/values.tsx'
import { useQuestion } from '../../parts/waiting.tsx'

type Format = (value: number | null | undefined) => string

const VERDICTS: Record<ExperimentReport['verdict'], [Tone, string]> = {
  too_early: ['info', 'It is too early: too few people have been through their whole window.'],
  undecided: ['info', 'No variant is surely better yet.'],
  winner: ['good', 'wins, by a test that holds however often you look.'],
  sample_ratio_mismatch: [
    'bad',
    'The variants have other sizes than their weights should give, so the figures cannot be trusted.',
  ],
  guardrail_breached: ['bad', 'A guardrail is past its signed limit.'],
}

const span = (interval: Interval | null | undefined, format: Format): string =>
  interval?.map(format).join(' to ') ?? '–'

/** Formats a probability so that rounding never shows it as a certainty. */
function chance(value: number | undefined): string {
  if (value === undefined || (value >= 0.001 && value <= 0.999)) return percent(value)
  return value > 0.5 ? 'over 99.9%' : 'under 0.1%'
}

/** A box for each variant's interval, with its mean as the line inside. */
function intervalsOf({ variants }: Readout, format: Format): EChartsOption {
  const data = variants.map(({ mean, interval }, index) => {
    const color = index === 0 ? COLORS.grey : COLORS.blue
    const value = interval && mean !== null ? [interval[0], interval[0], mean, interval[1], interval[1]] : []
    return { value, itemStyle: { color: `${color}44`, borderColor: color, borderWidth: 2 } }
  })
  return {
    tooltip: { show: false },
    xAxis: { type: 'value', scale: true, axisLabel: { formatter: format, hideOverlap: true } },
    yAxis: { type: 'category', inverse: true, data: variants.map(({ variant }) => variant) },
    series: { type: 'boxplot', boxWidth: [22, 22], data },
  }
}

function overTime(times: string[], lines: [string, (number | undefined)[]][], format: Format): EChartsOption {
  return {
    legend: { top: 0 },
    tooltip: { trigger: 'axis', valueFormatter: (value) => format(Number(value)) },
    xAxis: { type: 'category', data: times },
    yAxis: { type: 'value', scale: true, axisLabel: { formatter: format } },
    series: lines.map(([name, data], index) => ({
      type: 'line',
      name,
      data,
      color: index === 0 ? COLORS.grey : undefined,
    })),
  }
}

function Metric({ readout, series }: { readout: Readout; series?: ExperimentReport['series'] }): ReactNode {
  const { metric, goal, is_rate, variants } = readout
  const format = is_rate ? percent : decimal
  const hasBoxes = series && variants.some(({ interval }) => interval)
  const lead = [
    series && 'The primary metric.',
    `${goal === 'increase' ? 'Higher' : 'Lower'} is better.`,
    hasBoxes && 'Each box is a 95% interval.',
    series &&
      !hasBoxes &&
      "Lift compares people of the same time, so a bandit's differs from the plain figures.",
  ]
  if (variants.every(({ mean }) => mean === null))
    return (
      series && (
        <Panel title={metric}>
          <Empty title="No figures yet">
            People count once their window has closed, and a variant shows from {MIN_GROUP} of them.
          </Empty>
        </Panel>
      )
    )
  return (
    <Panel title={metric} lead={lead.filter(Boolean).join(' ')}>
      {hasBoxes && (
        <Chart
          label={`${metric} by variant`}
          option={intervalsOf(readout, format)}
          height={60 + 48 * variants.length}
        />
      )}
      <Rows
        label={metric}
        of={variants}
        columns={{
          Variant: ({ variant }) => <b>{variant}</b>,
          People: ({ people }) => count(people),
          [is_rate ? 'Rate' : 'Mean']: ({ mean }) => format(mean),
          Lift: ({ against_control }) => percent(against_control?.lift),
          'Difference, always valid': ({ against_control }) =>
            span(against_control?.sequential?.interval, format),
          'Chance to beat control': ({ against_control }) =>
            chance(against_control?.bayesian?.chance_to_beat),
        }}
      />
      {series && series.length > 1 && (
        <Chart
          label={`${metric} as the days went by`}
          option={overTime(
            series.map(({ day }) => day),
            variants.map(({ variant }, at) => [variant, series.map((point) => point.variants[at]?.mean)]),
            format,
          )}
        />
      )}
    </Panel>
  )
}

export function Results({ id, isCached }: { id: string; isCached: boolean }): ReactNode {
  const { channel } = useViewer()
  const { query, bar } = useQuestion(REPORT_EXPERIMENT, { channel, id, cached: `${isCached}` })
  return (
    <Loaded query={query} bar={bar}>
      {({ verdict, winner, as_of, is_final, exposed, metrics, series, guardrails, weights }) => (
        <>
          <Notice tone={VERDICTS[verdict][0]}>
            <b>
              {id}: {verdict === 'winner' && `${winner} `}
              {VERDICTS[verdict][1]}
            </b>
            <br />
            Exposed: {exposed.map(({ variant, people }) => `${variant} ${count(people)}`).join(', ')}.{' '}
            {is_final ? 'Final' : 'So far'}, as of <Time at={as_of} />.
          </Notice>
          {metrics.map((readout, index) => (
            <Metric key={readout.metric} readout={readout} series={index === 0 ? series : undefined} />
          ))}
          {weights.length > 0 && (
            <Panel title="The bandit's weights">
              <Chart
                label="Each variant's share over time"
                option={overTime(
                  weights.map(({ since }) => since.slice(0, 16).replace('T', ' ')),
                  exposed.map(({ variant }, at) => [variant, weights.map((change) => change.weights[at])]),
                  percent,
                )}
              />
            </Panel>
          )}
          {guardrails.length > 0 && (
            <Panel
              title="Guardrails"
              lead="Central stops the experiment by itself once one is surely past its limit"
            >
              <Rows
                label="Guardrails"
                of={guardrails}
                columns={{
                  Metric: ({ metric }) => metric,
                  Variant: ({ variant }) => variant,
                  Within: ({ hours }) => (hours < 1 ? `${decimal(3600 * hours)} s` : `${decimal(hours)} h`),
                  Limit: ({ harm, limit }) => `${harm} of ${decimal(Math.abs(limit))}`,
                  Difference: ({ sequential }) => span(sequential?.interval, decimal),
                  State: ({ is_breached, sequential }) => (
                    <State>{is_breached ? 'breached' : sequential ? 'holds' : 'too early'}</State>
                  ),
                }}
              />
            </Panel>
          )}
        </>
      )}
    </Loaded>
  )
}
