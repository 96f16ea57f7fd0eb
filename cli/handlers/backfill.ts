import { CANCEL_BACKFILL, FOLLOW_BACKFILL } from '../../protocols/admin/events.ts'
import { adminClient } from '../network/admin-client.ts'
import type { AdminOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { withProgress } from '../terminal/progress.ts'

export const backfill: CommandHandler<AdminOptions & { cancel?: boolean }> = async (output, options) => {
  const client = adminClient(options)
  const result = options.cancel
    ? await client.call(CANCEL_BACKFILL)
    : await withProgress(output, (progress) => client.call(FOLLOW_BACKFILL, {}, progress))
  const cancelled = 'The backfill is cancelled. Run pulse metric backfill to resume it.'
  output.result(result, result.state === 'complete' ? 'Everyone has their totals.' : cancelled)
}
