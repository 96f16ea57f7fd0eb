import { existsSync } from 'node:fs'
import {
  type CohortMember,
  DecisionUpsert,
  EventUpsert,
  EXPORT_ROWS,
  ExportCursor,
  type ExportKind,
  type ExportLine,
  IDENTIFY_MEMBERS,
  LIST_MEMBERS,
  type MemberLine,
  RESYNC_COHORT,
  type StreamNotice,
} from '../../protocols/admin/exports.ts'
import { PulseError, remoteCode } from '../../protocols/errors.ts'
import { readText, replaceFile } from '../files/read-write.ts'
import { asCsv, asNdjson, type RowFormat, writeRows } from '../files/rows.ts'
import { adminClient } from '../network/admin-client.ts'
import { argument, wrongUsage } from '../program/arguments.ts'
import type { AdminOptions, CentralOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { type Output, printable } from '../terminal/output.ts'
import { ProgressBar } from '../terminal/progress.ts'

interface RowOptions {
  csv?: boolean
  out?: string
}

const isCsv = ({ csv, out = '' }: RowOptions): boolean => csv || /\.csv$/i.test(out)

/** Yields a stream's data. It throws if central reports a failure, or if the line `last` never comes. */
async function* dataOf<Line extends { op: string }>(
  lines: AsyncIterable<Line | StreamNotice>,
  last: Line['op'],
  output: Output,
  { out }: RowOptions,
): AsyncGenerator<Line> {
  // A bar would be drawn into the rows if both went to the terminal.
  const bar = new ProgressBar(output, out === undefined && process.stdout.isTTY ? 0 : 1)
  try {
    for await (const each of lines) {
      const notice = each as StreamNotice
      if (notice.op === 'failure')
        throw new PulseError(remoteCode(notice.code), notice.message, notice.answer)
      if (notice.op === 'progress') bar.update(notice.total > 0 ? notice.done / notice.total : 0, 'reading')
      else yield each as Line
      if (each.op === last) return
    }
  } finally {
    bar.stop()
  }
  throw new PulseError('unreachable', 'central stopped before the end; run the command again', 'unknown')
}

const columnsOf = ({ shape }: typeof EventUpsert | typeof DecisionUpsert): string[] => [
  ...new Set(['op', 'reason', ...Object.keys(shape), 'before', 'cursor']),
]
const COLUMNS = { events: columnsOf(EventUpsert), decisions: columnsOf(DecisionUpsert) }

interface ExportOptions extends AdminOptions, RowOptions {
  cursor?: string
  cursorFile?: string
}

async function cursorIn({ cursor, cursorFile }: ExportOptions): Promise<string | undefined> {
  if (cursor !== undefined) return argument(ExportCursor, cursor.trim(), '--cursor')
  if (cursorFile === undefined || !existsSync(cursorFile)) return undefined
  return argument(ExportCursor, (await readText(cursorFile)).trim(), cursorFile)
}

export const exportOf =
  (kind: ExportKind): CommandHandler<ExportOptions> =>
  async (output, options) => {
    const { out, cursorFile } = options
    const lines = adminClient(options).stream(EXPORT_ROWS, { kind, cursor: await cursorIn(options) })
    const summary = { upserts: 0, deletes: 0, reset: false, cursor: '' }
    async function* counted(): AsyncGenerator<ExportLine> {
      for await (const line of dataOf<ExportLine>(lines, 'cursor', output, options)) {
        if (line.op === 'cursor') summary.cursor = line.cursor
        else summary[line.op === 'upsert' ? 'upserts' : 'deletes']++
        if (line.op === 'delete' && line.reason === 'reset' && !line.event_type) summary.reset = true
        yield line
      }
    }
    await writeRows(counted(), isCsv(options) ? asCsv(COLUMNS[kind]) : asNdjson, out)
    if (cursorFile !== undefined) await replaceFile(cursorFile, `${summary.cursor}\n`)
    if (summary.reset)
      output.note(
        `Central cannot go on from that cursor, so this export deletes all ${kind} and has them again.`,
      )
    if (out !== undefined) output.result({ file: out, ...summary })
  }

interface MemberOptions extends CentralOptions, RowOptions {
  purpose?: string
  identities?: boolean
  reason?: string
}

/** An anonymous id is marked, so that it cannot be taken for an account's identity. */
const asText: RowFormat<CohortMember> = (members) =>
  members
    .map((each) => `${printable(each.subject_id ?? each.identity ?? `anonymous_id\t${each.anonymous_id}`)}\n`)
    .join('')

export const listMembers: CommandHandler<MemberOptions, [string]> = async (output, options, cohort) => {
  const { channel, purpose, identities, reason, out } = options
  if (identities && !reason?.trim()) throw wrongUsage('--identities needs a --reason, for the audit log')
  if (reason !== undefined && !identities) throw wrongUsage('--reason goes with --identities')
  const [client, request] = [adminClient(options), { cohort, channel, purpose }]
  const lines = reason
    ? client.stream(IDENTIFY_MEMBERS, { ...request, reason })
    : client.stream(LIST_MEMBERS, request)
  let count = 0
  async function* members(): AsyncGenerator<CohortMember> {
    for await (const line of dataOf<MemberLine>(lines, 'count', output, options)) {
      if (line.op === 'count') count = line.members
      else yield { subject_id: line.subject_id, identity: line.identity, anonymous_id: line.anonymous_id }
    }
  }
  const table = asCsv(identities ? ['identity', 'anonymous_id'] : ['subject_id'])
  await writeRows<CohortMember>(members(), isCsv(options) ? table : output.json ? asNdjson : asText, out)
  if (out !== undefined) output.result({ file: out, members: count })
  else if (count === 0) output.note(`Nobody is in ${cohort}.`)
}

export const resync: CommandHandler<CentralOptions, [string]> = async (output, options, cohort) => {
  const begun = await adminClient(options).call(RESYNC_COHORT, { cohort, channel: options.channel })
  output.result(begun, `Central is sending every member of ${cohort} again, and then cohort_resynced.`)
}
