import { RECHECK_LOG, SEAL_EPOCH } from '../../protocols/admin/audit.ts'
import { PIN_REGISTRY } from '../../protocols/admin/federation.ts'
import { AWAIT_BACKUP, GET_STATUS, TAKE_BACKUP } from '../../protocols/admin/node.ts'
import { adminClient } from '../network/admin-client.ts'
import type { AdminOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { aligned } from '../terminal/output.ts'
import { withProgress } from '../terminal/progress.ts'

// Commands that call the admin API of a running node.

export const status: CommandHandler<AdminOptions> = async (output, options) => {
  const report = await adminClient(options).call(GET_STATUS)
  const { channels, problems, warnings, conflicts, edge_rules, ...rest } = report
  const summaries = Object.entries(channels).map(([name, { status, monotonic_seq, current_contract }]) => [
    name,
    `${status}, pointer ${monotonic_seq} ${current_contract ?? ''}`,
  ])
  const lines = [
    aligned({ ...rest, ...Object.fromEntries(summaries) }),
    ...edge_rules.map(
      ({ rule_id, action, count, last_fired_at }) =>
        `rule: ${rule_id} (${action}) fired ${count} times, last at ${last_fired_at}`,
    ),
    ...problems.map(({ message }) => `problem: ${message}`),
    ...warnings.map(({ message }) => `warning: ${message}`),
    ...conflicts.map(
      ({ chain, position, open }) => `conflict: ${chain} ${position}, ${open ? 'open' : 'passed'}`,
    ),
  ]
  output.result(report, lines.join('\n'))
}

export const seal: CommandHandler<AdminOptions> = async (output, options) => {
  output.result(await adminClient(options).call(SEAL_EPOCH))
}

export const recheck: CommandHandler<AdminOptions> = async (output, options) => {
  output.result(
    await withProgress(output, (progress) => adminClient(options).call(RECHECK_LOG, {}, progress)),
  )
}

export const pinRegistry: CommandHandler<AdminOptions, [string]> = async (output, options, id) => {
  output.result(await adminClient(options).call(PIN_REGISTRY, { id }))
}

export const backup: CommandHandler<AdminOptions> = async (output, options) => {
  let result = await adminClient(options).call(TAKE_BACKUP)
  while ('running' in result) result = await adminClient(options).call(AWAIT_BACKUP)
  output.result(result)
}
