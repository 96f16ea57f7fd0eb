import type { CohortSize, GlobalValue } from '../../central/features/survey.ts'
import { callAdmin } from '../admin-client.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'

type Options = AdminOptions & { channel?: string }

function ask<T>(options: Options, what: string): Promise<T> {
  const query = new URLSearchParams(options.channel ? { channel: options.channel } : {})
  return callAdmin(options, `/api/semantic/${what}?${query}`)
}

export const listMetrics: Action<Options> = async (output, options) => {
  const { metrics } = await ask<{ metrics: GlobalValue[] }>(options, 'metrics')
  for (const each of metrics) {
    const { metric, value, basis } = each
    output.result(each, `${metric}  ${value ?? 'unknown'}${basis === 'exact' ? '' : `  (${basis})`}`)
  }
  if (metrics.length === 0) output.note('The bundle defines no global metrics.')
}

export const listCohorts: Action<Options> = async (output, options) => {
  const { cohorts } = await ask<{ cohorts: CohortSize[] }>(options, 'cohorts')
  for (const each of cohorts)
    output.result(each, `${each.cohort}  ${each.members} members, ${each.unknown} unknown`)
  if (cohorts.length === 0) output.note('The bundle defines no cohorts.')
}
