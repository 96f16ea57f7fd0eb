import { cohortsSchema } from './actions/cohort-members.ts'
import { dispatchSchema } from './actions/dispatch/tables.ts'
import { actionsSchema } from './actions/outbox.ts'
import { llmSchema } from './analytics/llm/tables.ts'
import { shadowSchema } from './analytics/shadow/tables.ts'
import { auditSchema } from './audit/tables.ts'
import { decisionsSchema } from './decisions/engine/tables.ts'
import { experimentsSchema } from './decisions/experiments/tables.ts'
import { modelsSchema } from './decisions/models/tables.ts'
import { backfillSchema } from './events/features/backlog.ts'
import { exportsSchema } from './events/features/deletions.ts'
import { featuresSchema } from './events/features/schema.ts'
import { statementsSchema } from './events/ingest/gateway/sender-memory.ts'
import { rejectionsSchema } from './events/ingest/rejections.ts'
import { streamsSchema } from './events/ingest/streams.ts'
import { retentionSchema } from './events/retention/runs.ts'
import { scrubSchema } from './events/retention/scrub.ts'
import { fleetSchema } from './monitoring/fleet/tables.ts'
import { devicesSchema } from './people/devices/tables.ts'
import { referralsSchema } from './people/referrals/tables.ts'
import { rightsSchema } from './people/rights/eraser.ts'
import { rotationSchema } from './people/rotation/tables.ts'
import { subjectsSchema } from './people/subjects/subjects.ts'

/** The tables of central's own database. */
export const SCHEMAS = [
  auditSchema,
  subjectsSchema,
  featuresSchema,
  actionsSchema,
  decisionsSchema,
  rejectionsSchema,
  streamsSchema,
  scrubSchema,
  retentionSchema,
  rightsSchema,
  devicesSchema,
  rotationSchema,
  dispatchSchema,
  referralsSchema,
  experimentsSchema,
  modelsSchema,
  llmSchema,
  shadowSchema,
  fleetSchema,
  exportsSchema,
  cohortsSchema,
  statementsSchema,
  backfillSchema,
]
