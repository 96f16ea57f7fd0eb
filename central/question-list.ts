import { FIND_DIFFERENCES } from './actions/cohorts/reconcile.ts'
import { EXPORT_DECISIONS } from './analytics/exports/decisions.ts'
import { EXPORT_EVENTS } from './analytics/exports/events.ts'
import { FIND_MEMBERS } from './analytics/exports/members.ts'
import { BUILD_BACKLOGS, BUILD_PAGE } from './events/backfill/build.ts'
import { REVOKED_DECISIONS } from './events/backfill/revocations.ts'
import { OWN_PURPOSES } from './people/rights/consent.ts'
import { HELD_DATA } from './people/rights/held-data.ts'
import { TIMELINE } from './people/rights/timeline.ts'
import type { StreamedQuestion } from './storage/questions/question.ts'

/** Every question that central can ask. A question's thread loads only these, and what they import. */
export const QUESTIONS: StreamedQuestion<never, unknown>[] = [
  FIND_DIFFERENCES,
  FIND_MEMBERS,
  EXPORT_EVENTS,
  EXPORT_DECISIONS,
  BUILD_BACKLOGS,
  BUILD_PAGE,
  REVOKED_DECISIONS,
  HELD_DATA,
  OWN_PURPOSES,
  TIMELINE,
]
