import type { Happening } from '../../central/decisions/feed.ts'
import { PulseError } from '../../protocols/errors.ts'
import { streamAdmin } from '../admin-client.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'
import { stopSignal } from '../signals.ts'

type Line = Happening | { kind: 'watching' } | { kind: 'skipped'; count: number }

function describe({ kind, at, channel: _, subject_id, dry_run, ...details }: Happening): string {
  const subject = typeof subject_id === 'string' ? [`${subject_id.slice(0, 13)}…`] : []
  const values = Object.values(details).map((value) =>
    typeof value === 'string' ? value : JSON.stringify(value),
  )
  return [at.slice(11, 23), kind.padEnd(9), ...subject, ...values, ...(dry_run ? ['(dry run)'] : [])].join(
    '  ',
  )
}

export const tail: Action<AdminOptions & { only?: string[] }> = async (output, options) => {
  const signal = stopSignal()
  try {
    for await (const line of streamAdmin<Line>(options, '/api/tail', { signal })) {
      if (line.kind === 'watching') output.note('Watching. Ctrl-C stops.')
      else if (line.kind === 'skipped') output.note(`${line.count} lines were skipped, to keep up.`)
      else if (options.only?.includes(line.kind) ?? true) output.result(line, describe(line))
    }
  } catch (error) {
    if (!signal.aborted) throw error
  }
  if (!signal.aborted) throw new PulseError('unreachable', 'central has stopped', 'unknown')
}
