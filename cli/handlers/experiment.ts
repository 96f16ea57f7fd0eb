import { LIST_EXPERIMENTS, REPORT_EXPERIMENT } from '../../protocols/admin/experiments.ts'
import { describeFindings, describeReport, describeSummary } from '../experiments/describe.ts'
import type { TableOptions } from '../experiments/from-csv.ts'
import { adminClient, callWithProgress } from '../network/admin-client.ts'
import { wrongUsage } from '../program/arguments.ts'
import type { CentralOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'

export const list: CommandHandler<CentralOptions> = async (output, options) => {
  const { experiments, flags } = await adminClient(options).call(LIST_EXPERIMENTS, {
    channel: options.channel,
  })
  for (const each of [...experiments, ...flags]) output.result(each, describeSummary(each))
  if (experiments.length + flags.length === 0) output.note('The bundle in force has no experiments or flags.')
}

export const report: CommandHandler<CentralOptions & TableOptions, [string]> = async (
  output,
  options,
  id,
) => {
  const { dir, url, variant, control, metric, minimise, covariate, subject, weight, sizeTarget } = options
  const isTable = [variant, control, metric, minimise, covariate, subject, weight, sizeTarget].some(
    (each) => each !== undefined,
  )
  if (isTable && (dir || url))
    throw wrongUsage("central takes an experiment's design from the bundle; these options are for a CSV file")
  if (isTable || (!dir && !url && /^-$|\.[ct]sv$/i.test(id))) {
    const findings = await (await import('../experiments/from-csv.ts')).findingsIn(id, options, output)
    output.result(findings, describeFindings(findings).join('\n'))
    return
  }
  const found = await callWithProgress(output, options, REPORT_EXPERIMENT, { channel: options.channel, id })
  output.result(found, describeReport(found))
}
