import '../cli/runtime.ts'
import { parseArgs } from 'node:util'
import { action } from './action.ts'
import { analysis } from './analysis.ts'
import { ingest } from './ingest.ts'
import { measure } from './measure.ts'
import { erasing, exporting, pseudonymise } from './people.ts'
import { halt, haltDegraded, stopNodes } from './propagation.ts'
import { rules } from './rules.ts'
import { scores } from './scores.ts'
import { emit } from './sdk.ts'

const ROWS = [
  ingest,
  pseudonymise,
  exporting,
  erasing,
  rules,
  scores,
  analysis,
  halt,
  haltDegraded,
  emit,
  action,
]

const { values, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true })
const unknown = positionals.find((name) => !ROWS.some((row) => row.name === name))
if (unknown)
  throw new Error(`there is no row "${unknown}"; the rows are ${ROWS.map(({ name }) => name).join(', ')}`)

const figure = (rate: number, spread: number): string =>
  `${rate.toLocaleString('en')} (spread ${Math.round(100 * spread)}%)`

for (const row of ROWS.filter(({ name }) => positionals.length === 0 || positionals.includes(name))) {
  const result = await measure(row)
  const text = [
    `${result.name}, in ${result.unit}: ratio ${result.ratio}`,
    `  ${figure(result.pulse, result.pulse_spread)}  Pulse`,
    `  ${figure(result.baseline, result.baseline_spread)}  ${result.against}`,
    ...Object.entries(result.figures).map(([name, value]) => `  ${value}  ${name.replaceAll('_', ' ')}`),
  ]
  console.log(values.json ? JSON.stringify(result) : text.join('\n'))
}
await stopNodes()
