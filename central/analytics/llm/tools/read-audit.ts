import { PeriodQuestion } from '../../../../protocols/admin/insights.ts'
import { READERS } from '../../../../protocols/roles.ts'
import { DECISION_COUNTS } from '../../insights/decision-counts.ts'
import { Name, tool } from './tool.ts'

export const readAudit = tool({
  name: 'read_audit',
  description:
    'Counts the decisions on record by rule and action, by default of the last 30 days. It covers only the audit ' +
    'classes that the caller may read, and leaves out what concerns too few people.',
  roles: READERS,
  input: PeriodQuestion.extend({
    rule_id: Name.optional(),
    action_type: Name.optional(),
    audit_class: Name.optional(),
  }),
  run: (filters, { ask, actor }) => ask(DECISION_COUNTS, { filters, actor }),
})
