import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'

/** Launches and other notes that concern no person. `record_id` is the audit record. */
export const markers = table(
  'markers',
  { record_id: 'text', action_type: 'text', params: 'text', actor: 'text', marked_at: 'integer' },
  ['record_id'],
)

export const dispatchSchema: Schema = { name: 'dispatch', migrations: [createTables(markers)] }
