import type { FastifyInstance } from 'fastify'
import * as z from 'zod'
import { parse } from '../../protocols/parse.ts'
import { ChannelName } from '../../protocols/records/registry.ts'
import { instant } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { REAL } from '../subjects/subjects.ts'
import { decisions } from './tables.ts'

const PAGE = 1000

const Query = z.strictObject({
  after: z.string().regex(/^\w*$/).default(''),
  dry_run: ChannelName.optional(),
  rule: z
    .string()
    .regex(/^[^\0]+$/)
    .optional(),
})

export function decisionRoutes(admin: FastifyInstance, database: Database): void {
  admin.get('/api/decisions', async (request) => {
    const { after, rule, dry_run = REAL } = parse(Query, request.query, 'the query')
    const rows = await database.transaction((tx) =>
      tx
        .on(decisions)
        .selectFrom('decisions')
        .select([
          'decision_id',
          'rule_id',
          'subject_id',
          'action_type',
          'params',
          'variant',
          'decided_at',
          'contract_id',
        ])
        .where('decision_id', '>', after)
        .where('sandbox', '=', dry_run)
        .$if(rule !== undefined, (query) => query.where('rule_id', '=', rule as string))
        .orderBy('decision_id')
        .limit(PAGE)
        .execute(),
    )
    return {
      decisions: rows.map((row) => ({
        ...row,
        params: JSON.parse(row.params),
        decided_at: instant(row.decided_at),
      })),
      next: rows.length === PAGE ? rows.at(-1)?.decision_id : null,
    }
  })
}
