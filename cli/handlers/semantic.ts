import { COMPUTE_COHORTS, COMPUTE_METRICS, GET_COUNTS_FROM } from '../../protocols/admin/events.ts'
import { adminClient, callWithProgress } from '../network/admin-client.ts'
import type { CentralOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'

export const listMetrics: CommandHandler<CentralOptions> = async (output, options) => {
  const { metrics } = await callWithProgress(output, options, COMPUTE_METRICS, { channel: options.channel })
  for (const each of metrics) {
    const { metric, value, basis } = each
    output.result(each, `${metric}  ${value ?? 'unknown'}${basis === 'exact' ? '' : `  (${basis})`}`)
  }
  if (metrics.length === 0) output.note('The bundle defines no global metrics.')
  const { counts_from } = await adminClient(options).call(GET_COUNTS_FROM, { channel: options.channel })
  for (const [name, time] of Object.entries(counts_from))
    output.note(`${name} counts from ${time}, and may lack earlier events.`)
}

export const listCohorts: CommandHandler<CentralOptions> = async (output, options) => {
  const { cohorts } = await callWithProgress(output, options, COMPUTE_COHORTS, { channel: options.channel })
  for (const each of cohorts)
    output.result(each, `${each.cohort}  ${each.members} members, ${each.unknown} unknown`)
  if (cohorts.length === 0) output.note('The bundle defines no cohorts.')
}
