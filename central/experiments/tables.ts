import { banditWeights, exposures, pauses, units } from '../assignments/tables.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'

/**
 * The latest look at each run. `report` is the JSON of its `Results`, and is about nobody in particular.
 * Once it is final it is never worked out again, and the run's exposures go at `forget_at`.
 */
export const looks = table(
  'experiment_looks',
  { run: 'text', next_at: 'integer', report: 'text?', is_final: 'integer', forget_at: 'integer?' },
  ['run'],
)

export const experimentsSchema: Schema = {
  name: 'experiments',
  migrations: [createTables(units, exposures, pauses, banditWeights, looks)],
}
