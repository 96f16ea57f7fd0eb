import '../cli/program/polyfills.ts'
import { parseArgs } from 'node:util'
import { SECOND } from '../protocols/time.ts'
import { action } from './action.ts'
import { analysis } from './analysis.ts'
import { auditVerify } from './audit-verify.ts'
import { budgets, footprint, type Reading } from './budgets.ts'
import { dispatch } from './dispatch.ts'
import { gateway, gatewayConsent } from './gateway.ts'
import { importing } from './import.ts'
import { ingest, ingestPostgres, ingestSmall } from './ingest.ts'
import { ingestReal } from './ingest-real.ts'
import { insights } from './insights.ts'
import { measure, type Result, type Row } from './measure.ts'
import { upkeep } from './operations.ts'
import { exporting, pseudonymise } from './people.ts'
import { halt, haltDegraded, propagation } from './propagation.ts'
import { relay } from './relay.ts'
import { rules } from './rules.ts'
import { SCALING } from './scaling.ts'
import { scores } from './scores.ts'
import { emit } from './sdk.ts'
import { readingTable, resultTable } from './tables.ts'

const MAIN = [
  ingest,
  ingestReal,
  gateway,
  ingestSmall,
  ingestPostgres,
  importing,
  relay,
  insights,
  dispatch,
  rules,
  auditVerify,
  propagation,
  halt,
  haltDegraded,
]
const GAUGES = [budgets, upkeep, footprint, emit]
const OTHERS = [gatewayConsent, pseudonymise, exporting, scores, analysis, action]

const { values, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true })
const names = [...MAIN, ...GAUGES, ...SCALING, ...OTHERS].map(({ name }) => name)
const unknown = positionals.find((name) => !names.includes(name))
if (unknown) {
  console.error(`there is no row "${unknown}"; the rows are ${names.join(', ')}`)
  process.exit(2)
}

const isChosen = ({ name }: { name: string }): boolean =>
  positionals.length === 0 || positionals.includes(name)

function noted<T extends Result | Reading>(result: T): T {
  if (values.json) console.log(JSON.stringify(result))
  else console.error(`${Math.round(performance.now() / SECOND)} s: ${result.name}`)
  return result
}

function show(table: string): void {
  if (table && !values.json) console.log(table)
}

/** A row that fails its checks has no figure, and fails the run. The others are still measured. */
function failed(name: string, error: unknown): void {
  console.error(`${name} failed:`, error)
  process.exitCode = 1
}

async function measureAll(all: Row[]): Promise<Result[]> {
  const [rows, results]: [Row[], Result[]] = [all.filter(isChosen), []]
  for (const [index, row] of rows.entries()) {
    await measure(row).then(
      (result) => results.push(noted(result)),
      (error) => failed(row.name, error),
    )
    if (rows[index + 1]?.fixture !== row.fixture) await row.fixture?.release()
  }
  return results
}

show(resultTable(await measureAll(MAIN)))
const readings: Reading[] = []
for (const gauge of GAUGES.filter(isChosen)) {
  try {
    for await (const reading of gauge.read()) readings.push(noted(reading))
  } catch (error) {
    failed(gauge.name, error)
  }
}
show(readingTable(readings))
show(resultTable(await measureAll(SCALING), ['large', 'usual']))
show(resultTable(await measureAll(OTHERS)))
// A row that failed while setting up may have left nodes running in this process.
process.exit()
