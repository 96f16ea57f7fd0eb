import { PUBLIC_SOURCE } from '../../protocols/telemetry/gateway.ts'
import { type Bundle, rulesOf } from '../bundle.ts'
import type { Diagnostic } from '../documents/diagnostics.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { lineageOf } from '../privacy/lineage.ts'

export type PublicReach = Diagnostic & { severity: 'warning'; rules: string[] }

/**
 * Finds the rules that send a message or move money, and that an event from a public write key can set off or sway,
 * directly or through a metric, a dimension, a cohort or a model.
 */
export function publicReachOf(bundle: Bundle): PublicReach[] {
  const open = [...bundle.events.values()].filter(({ allowedSources }) =>
    allowedSources.includes(PUBLIC_SOURCE),
  )
  if (open.length === 0) return []
  const reachedBy = new Map(open.map(({ name }) => [`event:${name}`, [name]]))
  for (const { id, reads } of lineageOf(bundle))
    if (reads.length > 0) reachedBy.set(id, [...new Set(reads.flatMap((each) => reachedBy.get(each) ?? []))])

  const found = new Map<string, PublicReach>()
  for (const { id, action } of rulesOf(bundle)) {
    const [type, events = []] = [bundle.actions.get(action), reachedBy.get(`rule:${id}`)]
    if (events.length === 0 || !(type?.movesMoney || type?.sideEffect === 'outbound_message')) continue
    const message =
      `${id} ${type.movesMoney ? 'moves money' : 'sends a message'} because of ${events.join(' and ')}, which anyone ` +
      `can send for any person with a public write key; take ${PUBLIC_SOURCE} out of its allowed_sources, and send it ` +
      'from a backend'
    const node = bundle.nodes.rules.find((rule) => rule.at('id').value === id) as SourceNode
    found.set(id, {
      ...node.at('then').position,
      severity: 'warning',
      code: 'public_source',
      message,
      rules: [id],
    })
  }
  return [...found.values()]
}
