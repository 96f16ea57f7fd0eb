import { Button, Group, Text, TextInput } from '@mantine/core'
import { useMutation } from '@tanstack/react-query'
import type { ReactNode } from 'react'
import type { ExplainedCondition } from '../../../policy/explain.ts'
import type { RequestOf } from '../../../protocols/admin/operation.ts'
import { EXPLAIN_RULES, type SubjectRuleExplanation } from '../../../protocols/admin/rules.ts'
import { admin } from '../../node/api.ts'
import { useViewer } from '../../node/caller.ts'
import { Form } from '../../parts/form.tsx'
import { Failure } from '../../parts/loaded.tsx'
import { Panel } from '../../parts/page.tsx'
import { State, Time, To } from '../../parts/values.tsx'
import { useWaiting } from '../../parts/waiting.tsx'
import { Conditions } from './decision.tsx'
import { SubjectLink } from './records.tsx'

type Leaf = Extract<ExplainedCondition, { source: string }>

function leavesOf(condition: ExplainedCondition | undefined): Leaf[] {
  if (!condition) return []
  return 'source' in condition ? [condition] : condition.parts.flatMap(leavesOf)
}

function Answer({ why }: { why: SubjectRuleExplanation }): ReactNode {
  const { rule_id, outcome, trigger, at, decision_id, outranked_by } = why
  const conditions = (['cohort', 'applies_when', 'forbidden_when'] as const).flatMap((clause) =>
    leavesOf(why[clause])
      .filter(({ source }) => !['true', 'false'].includes(source))
      .map((leaf) => ({ clause, ...leaf })),
  )
  return (
    <Panel
      title={rule_id}
      lead={
        trigger && (
          <>
            For {trigger}, at <Time at={at} />
            {outranked_by && `; ${outranked_by} won instead`}
          </>
        )
      }
      aside={
        <>
          {decision_id && (
            <Text size="sm">
              <To path={`/audit/record/${decision_id}`}>The decision</To>
            </Text>
          )}
          <State>{outcome}</State>
        </>
      }
    >
      {trigger && <Conditions of={conditions} />}
    </Panel>
  )
}

export function WhyNot(): ReactNode {
  const { channel } = useViewer()
  const { bar, wait } = useWaiting()
  const { mutate, data, error, isPending } = useMutation({
    mutationFn: (request: RequestOf<typeof EXPLAIN_RULES>) =>
      wait((options) => admin.call(EXPLAIN_RULES, request, options)),
    gcTime: 0,
  })
  return (
    <>
      <Panel title="Why did a rule fire for someone, or not?" lead="The audit log records that you asked.">
        <Form onSend={(entries) => mutate({ channel, ...entries })}>
          <Group align="flex-end" gap="sm">
            <TextInput name="identity" flex="2 1 220px" label="Identity" required withAsterisk={false} />
            <TextInput name="rule" flex="1 1 160px" label="Rule" placeholder="all" />
            <Button type="submit" loading={isPending}>
              Explain
            </Button>
          </Group>
        </Form>
        {bar}
        <Failure error={error} />
        {data && (
          <Text size="sm">
            Their timeline: <SubjectLink id={data.subject_id} />
          </Text>
        )}
      </Panel>
      {data?.rules.map((why) => (
        <Answer key={why.rule_id} why={why} />
      ))}
    </>
  )
}
