import { type Case, readCases } from '../../contracts/cases.ts'
import { compileBundle } from '../../contracts/compile.ts'
import { ContractError } from '../../contracts/diagnostics.ts'
import { rulesOf } from '../../contracts/facts.ts'
import { runCase, type Trial } from '../../contracts/trial.ts'
import { suggestion } from '../../policy/catalog.ts'
import type { Explained } from '../../policy/explain.ts'
import { PulseError } from '../../protocols/errors.ts'
import { wrongUsage } from '../arguments.ts'
import { readBundleFiles } from '../bundle-folder.ts'
import type { Output } from '../output.ts'
import type { Action } from '../program.ts'
import { refuse } from './contract.ts'

function linesOf(condition: Explained, indent: string): string[] {
  const value = condition.value ?? 'unknown'
  if ('parts' in condition)
    return [
      `${indent}${value}: ${condition.junction}`,
      ...condition.parts.flatMap((part) => linesOf(part, `${indent}  `)),
    ]
  const inputs = Object.entries(condition.inputs).map(
    ([name, input]) => `${name} is ${input === null ? 'unknown' : JSON.stringify(input)}`,
  )
  return [`${indent}${value}: ${condition.source}${inputs.length > 0 ? `  (${inputs.join(', ')})` : ''}`]
}

function print(output: Output, { file, line, column, name, rule, expect }: Case, trial: Trial): void {
  const { result, failures, explanation } = trial
  const summary = { rule: rule.id, name, file, line, column, passed: failures.length === 0, expect, result }
  if (summary.passed) return output.result(summary, `ok      ${rule.id}  ${name}`)
  const conditions = (['cohort', 'applies_when', 'forbidden_when'] as const).flatMap((key) => {
    const condition = explanation[key]
    return condition ? [`  ${key}`, ...linesOf(condition, '    ')] : []
  })
  const causes = failures.map((failure) => `  ${file}:${line}:${column} ${failure}`)
  output.result(
    { ...summary, failures, explanation },
    [`FAILED  ${rule.id}  ${name}`, ...causes, ...conditions].join('\n'),
  )
}

export const test: Action<{ rule?: string[] }, [string]> = async (output, options, path) => {
  try {
    const files = await readBundleFiles(path)
    const bundle = compileBundle(files)
    const ids = rulesOf(bundle).map(({ id }) => id)
    const { rule: chosen = ids } = options
    const stray = chosen.find((id) => !ids.includes(id))
    if (stray !== undefined) throw wrongUsage(`--rule: unknown rule "${stray}"${suggestion(stray, ids)}`)
    const cases = readCases(files, bundle).filter(({ rule }) => chosen.includes(rule.id))
    if (cases.length === 0) {
      const message = `${path} has no cases to run; put them in a file that has the one key "tests"`
      throw new PulseError('no_cases', message, 'unknown')
    }

    let failed = 0
    for (const each of cases) {
      const trial = runCase(bundle, each)
      print(output, each, trial)
      if (trial.failures.length > 0) failed++
    }
    const untested = chosen.filter((id) => !cases.some(({ rule }) => rule.id === id))
    const gap = untested.length > 0 ? `; no cases for ${untested.join(', ')}` : ''
    output.note(`${cases.length - failed} passed, ${failed} failed${gap}`)
    return failed > 0 ? 'no' : undefined
  } catch (error) {
    if (!(error instanceof ContractError)) throw error
    return refuse(output, path, error)
  }
}
