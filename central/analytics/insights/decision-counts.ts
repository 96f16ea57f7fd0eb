import { sql } from 'kysely'
import type * as z from 'zod'
import type { PeriodQuestion } from '../../../protocols/admin/insights.ts'
import { type Actor, mayRead } from '../../../protocols/roles.ts'
import { type PopulationScope, populationQuestion, spanning } from '../../events/features/people-pages.ts'
import { integer, selectRows } from '../../storage/db/json-rows.ts'
import { Contributions, headcount, roundAmount } from './disclosure.ts'
import { coverageOf, periodOf } from './period.ts'
import { selectedPeople } from './population.ts'

const KEYS = ['rule_id', 'action_type', 'audit_class'] as const
type Kind = Record<(typeof KEYS)[number], string>

interface DecisionQuery {
  filters: z.infer<typeof PeriodQuestion> & Partial<Kind>
  actor: Actor
}

/** Counts decisions by rule and action, in the audit classes that the actor may read. */
async function decisionCounts(scope: PopulationScope, { filters, actor }: DecisionQuery) {
  const period = periodOf(filters, scope.now)
  const groups = new Map<string, Contributions>()
  for await (const people of selectedPeople(scope, { purposes: [], cohort: filters.cohort })) {
    const selected = new Set(people.map(({ key }) => key))
    const rows = await selectRows<Kind & { subject: number; count: number }>(
      scope.tx,
      sql`select subject, rule_id, action_type, audit_class, count(*) as count from decisions
        where ${spanning(people)} and decided_at >= ${integer(period.from)} and decided_at < ${integer(period.to)}
        group by subject, rule_id, action_type, audit_class`,
    )
    for (const row of rows) {
      if (!selected.has(row.subject) || !mayRead(actor, row.audit_class)) continue
      if (KEYS.some((key) => row[key] !== (filters[key] ?? row[key]))) continue
      const group = JSON.stringify(row, [...KEYS])
      const contributions = groups.get(group) ?? new Contributions()
      contributions.add(row.count)
      groups.set(group, contributions)
    }
  }
  const rows = [...groups]
    .filter(([, { people }]) => headcount(people) !== null)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([group, { people, total, mayShow }]) => ({
      ...JSON.parse(group),
      people: headcount(people),
      decisions: mayShow ? roundAmount(headcount(total) as number) : null,
    }))
  return { ...coverageOf(period, [], scope.now), rows }
}

export const DECISION_COUNTS = populationQuestion('decision counts', decisionCounts)
