import { withoutFieldName } from '../../../contracts/telemetry/validator.ts'
import type { TailEvent } from '../../../protocols/admin/events.ts'
import type { Json } from '../../../protocols/canonical.ts'
import type { ItemResult } from '../../../protocols/telemetry/receipt.ts'
import { instant } from '../../../protocols/time.ts'
import { decisionTailEvent } from '../../decisions/engine/tail-feed.ts'
import type { GroupResult } from './group.ts'
import type { ValidatedItem } from './validate.ts'

/** Describes one item. For an item that was not stored, only the type and the reason are given. */
function describe(
  item: ValidatedItem,
  result: ItemResult,
  { subjectIdOf }: GroupResult,
): Record<string, Json | undefined> {
  const { status, reason, detail } = result
  const event_type = 'type' in item ? item.type?.name : undefined
  if (status === 'rejected')
    return { kind: 'rejection', event_type, reason, detail: detail && withoutFieldName(detail) }
  if (item.kind === 'rejected' || status === 'sampled_out') return { kind: 'event', status, event_type }

  const subject_id = subjectIdOf(item.person)
  if (item.kind === 'contact' || item.kind === 'profile' || item.kind === 'merge')
    return { kind: 'consent', status, subject_id, granted: [], revoked: [] }
  if (item.kind === 'consent')
    return { kind: 'consent', status, subject_id, granted: item.grants, revoked: item.revocations }
  return {
    kind: 'event',
    status,
    event_type,
    subject_id,
    fields: status === 'accepted' ? item.readable : undefined,
  }
}

export function tailEventsOf(group: GroupResult, channel: string, now: number): TailEvent[] {
  const common = { at: instant(now), channel }
  const items = group.handled.flatMap(({ items: all, results, refusal }) =>
    refusal
      ? [{ kind: 'rejection', reason: refusal.reason, detail: `a batch of ${all.length} items` }]
      : all.map((item, index) => describe(item, results[index] as ItemResult, group)),
  )
  return [
    ...items.map((item) => ({ ...item, ...common }) as TailEvent),
    ...group.decisions.map((decision) => decisionTailEvent(channel, decision)),
  ]
}
