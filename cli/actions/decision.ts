import type { Replayed } from '../../central/decisions/replay.ts'
import { Ulid } from '../../protocols/audit/header.ts'
import { callAdmin } from '../admin-client.ts'
import { argument, wrongUsage } from '../arguments.ts'
import { prettyJson } from '../files.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'

const idIn = (text: string): string => argument(Ulid, text.toUpperCase(), 'ID')

export const show: Action<AdminOptions, [string]> = async (output, options, id) => {
  const decision = await callAdmin<object>(options, `/api/decisions/${idIn(id)}`)
  output.result(decision, prettyJson(decision).trimEnd())
}

export const replay: Action<AdminOptions & { all?: boolean }, [string | undefined]> = async (
  output,
  options,
  id,
) => {
  if ((id !== undefined) === Boolean(options.all)) throw wrongUsage("give either a decision's id or --all")
  const total = { identical: 0, different: 0, inputs_erased: 0, by_hand: 0 }
  for (let after: string | null = ''; after !== null; ) {
    const query: string = id === undefined ? `after=${after}` : `id=${idIn(id)}`
    const page: Replayed & { next: string | null } = await callAdmin(
      options,
      `/api/decisions/replay?${query}`,
    )
    for (const key of ['identical', 'different', 'inputs_erased', 'by_hand'] as const) total[key] += page[key]
    for (const { decision_id, differs_in } of page.differences)
      output.note(`${decision_id} differs in ${differs_in}`)
    after = page.next
  }
  output.result(total)
  if (total.different > 0) return 'no'
  return id !== undefined && total.inputs_erased > 0 ? 'unknown' : undefined
}
