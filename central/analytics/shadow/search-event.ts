import { PSEUDONYM_TYPE } from '../../../contracts/privacy/searches.ts'
import type { EventType } from '../../../contracts/telemetry/read.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { PopulationScope } from '../../events/features/people-pages.ts'
import type { ShadowQuery } from './findings.ts'
import { keepsWeek } from './week.ts'

/**
 * Returns the event type of a search. Throws unless the bundle keeps it as observation needs: without the
 * text, and for long enough.
 */
export function searchEventOf({
  bundle,
  config,
  week,
  now,
}: Pick<PopulationScope, 'bundle' | 'now'> & ShadowQuery): EventType {
  const { search_event, query_field } = config
  const type = bundle.events.get(search_event)
  if (!type) throw new PulseError('no_search_event', `the bundle has no event ${search_event}`)
  const field = type.fields.values().find(({ name }) => name === query_field)
  // With any wider type, ingest would accept the raw text of a query.
  if (field?.typeText.trim() !== PSEUDONYM_TYPE || field.pii) {
    const message = `${search_event} needs a field ${query_field} of type ${PSEUDONYM_TYPE}, with pii: false`
    throw new PulseError('no_pseudonym_field', message)
  }

  // A week is observed only once, so figures from partly expired events would be wrong for good.
  if (!keepsWeek(type, week, now))
    throw new PulseError(
      'searches_expired',
      `${search_event} is kept for ${type.retentionDays} days, so that week's may be gone`,
    )
  return type
}
