import { banditWeights, exposures, pauses, units } from '../assignments/tables.ts'
import { createTables, type Schema } from '../db/schema.ts'
import { type Row, table } from '../db/table.ts'
import type { Results } from './results.ts'

/**
 * The latest look at each run. `results` is JSON, and about nobody in particular, so it outlives the
 * exposures. Those go at `forget_at`, which is then null.
 */
export const looks = table(
  'experiment_looks',
  {
    run: 'text',
    id: 'text',
    looked_at: 'integer',
    next_at: 'integer',
    results: 'text?',
    forget_at: 'integer?',
  },
  ['run'],
)

export const storedResults = (look: Row<typeof looks> | undefined): Results | undefined =>
  look?.results ? JSON.parse(look.results) : undefined

export const experimentsSchema: Schema = {
  name: 'experiments',
  migrations: [createTables(units, exposures, pauses, banditWeights, looks)],
}
