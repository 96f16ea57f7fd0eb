import * as z from 'zod/mini'
import { Id } from '../canonical.ts'
import { formatVersion } from '../parse.ts'
import { DAY, Instant } from '../time.ts'
import { Position } from './registry.ts'

/** The longest epoch. Without a limit, central could set `next_due` so late that it is never overdue. */
export const MAX_EPOCH = DAY

/** Indexes of the audit log, `from` included and `to` not. */
export const IndexRange = z
  .strictObject({ from: z.int().check(z.minimum(0)), to: z.int().check(z.minimum(0)) })
  .check(z.refine(({ from, to }) => from <= to, 'the range runs backwards'))
export type IndexRange = z.infer<typeof IndexRange>

/** Central's commitment to one epoch of the audit log. */
export const Root = z
  .strictObject({
    type: z.literal('audit_root'),
    version: formatVersion(1),
    network: Id,
    epoch: Position,
    previous_hash: z.nullable(Id),
    range: IndexRange,
    record_count: z.int().check(z.minimum(0)),
    merkle_root: Id,
    /** The hash of the last header so far, which the next epoch's first header links to. */
    last_hash: Id,
    contract_id: z.nullable(Id),
    timestamp: Instant,
    next_due: Instant,
    /**
     * Set if central was restored from a backup. It no longer has the headers in `lost`. Everything that it
     * did since the backup is unaccounted for, except for `carried_over` records that it logs again in this
     * epoch.
     */
    restored: z.optional(
      z.strictObject({
        backup_taken_at: z.nullable(Instant),
        lost: IndexRange,
        carried_over: z.int().check(z.minimum(0)),
      }),
    ),
  })
  .check(
    z.refine(({ timestamp, next_due }) => Date.parse(next_due) - Date.parse(timestamp) <= MAX_EPOCH, {
      error: 'the next root must be due within a day',
    }),
    z.refine(({ range, restored }) => !restored || restored.lost.to === range.from, {
      error: 'what was lost must end where the range begins',
    }),
    z.refine(({ range, record_count }) => range.to - range.from === record_count, {
      error: 'record_count is not the length of the range',
    }),
  )
export type Root = z.infer<typeof Root>
