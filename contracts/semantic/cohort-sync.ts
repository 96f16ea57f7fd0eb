import * as z from 'zod'
import { isMapping, type SourceNode } from '../documents/source-node.ts'
import { CRON, scheduleOf } from '../rules/schedules.ts'
import type { CohortSync, ContractNames } from './definitions.ts'

const SYNC = { purpose: z.string(), cron: CRON.cron.default('*/5 * * * *'), timezone: CRON.timezone }

/** Reads a cohort's `sync`, which may be left out. */
export function readCohortSync(node: SourceNode, { purposes }: ContractNames): CohortSync | undefined {
  if (node.value === undefined && !node.isBlank) return undefined
  if (!isMapping(node.value)) {
    node.report('invalid_value', 'a sync needs a purpose, as in "sync: { purpose: marketing.email }"')
    return undefined
  }
  const schedule = scheduleOf(node, node.read(SYNC))
  const purpose = node.at('purpose').resolve(purposes)
  return schedule && purpose && { purpose: purpose.name, schedule }
}
