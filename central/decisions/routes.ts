import * as z from 'zod'
import type { Api } from '../../daemon/http.ts'
import { ChannelName } from '../../protocols/records/registry.ts'
import { mayRead, READERS } from '../../protocols/roles.ts'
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

export function decisionRoutes(admin: Api, database: Database): void {
  admin.get(
    '/api/decisions',
    {
      schema: {
        summary: 'List the decisions of the audit classes that the token may read',
        roles: READERS,
        querystring: Query,
      },
    },
    async (request) => {
      const { after, rule, dry_run = REAL } = request.query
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
            'audit_class',
          ])
          .where('decision_id', '>', after)
          .where('sandbox', '=', dry_run)
          .$if(rule !== undefined, (query) => query.where('rule_id', '=', rule as string))
          .orderBy('decision_id')
          .limit(PAGE)
          .execute(),
      )
      return {
        decisions: rows
          .filter((row) => mayRead(request.actor, row.audit_class))
          .map((row) => ({
            ...row,
            params: JSON.parse(row.params),
            decided_at: instant(row.decided_at),
          })),
        next: rows.length === PAGE ? rows.at(-1)?.decision_id : null,
      }
    },
  )
}
