import { Button, NativeSelect, SimpleGrid, TextInput } from '@mantine/core'
import type { UseQueryResult } from '@tanstack/react-query'
import { type ReactNode, useState } from 'react'
import type { Bundle } from '../../../contracts/bundle.ts'
import type { ATTRIBUTION, Coverage, FUNNEL, HOLDOUT, RETENTION } from '../../../protocols/admin/insights.ts'
import type { RequestOf, ResponseOf } from '../../../protocols/admin/operation.ts'
import { useViewer } from '../../node/caller.ts'
import { Form, type FormValues } from '../../parts/form.tsx'
import { Loaded } from '../../parts/loaded.tsx'
import { Empty, Notice, Panel } from '../../parts/page.tsx'
import { useQuestion } from '../../parts/waiting.tsx'

/** A first guess at a question: the event that says where people came from, and the one that most metrics count. */
export function likelyEvents({ events, metrics, dimensions }: Bundle): { arrival: string; goal: string } {
  const counted = [...metrics.values()].flatMap(({ aggregate }) => aggregate?.events ?? [])
  const uses = (name: string): number => counted.filter((each) => each === name).length
  const [goal = ''] = [...events.keys()].sort((a, b) => uses(b) - uses(a))
  const firstTouch = [...dimensions.values()].find(({ aggregate }) => aggregate.kind === 'first')
  return { arrival: firstTouch?.aggregate.events[0] ?? goal, goal }
}

export function Choice({
  name,
  label,
  of,
  first,
  none,
}: {
  name: string
  label: string
  of: Iterable<string>
  first?: string
  none?: string
}): ReactNode {
  return (
    <NativeSelect
      name={name}
      label={label}
      defaultValue={first}
      data={[...(none ? [{ value: '', label: none }] : []), ...[...of].sort()]}
    />
  )
}

export function WithinDays({ first }: { first: string | undefined }): ReactNode {
  return (
    <TextInput
      name="within_days"
      type="number"
      min={1}
      max={365}
      required
      withAsterisk={false}
      label="Within days"
      defaultValue={first}
    />
  )
}

type InsightOperation = typeof FUNNEL | typeof RETENTION | typeof ATTRIBUTION | typeof HOLDOUT

interface Props<O extends InsightOperation> {
  operation: O
  title: string
  bundle: Bundle
  fields: ReactNode
  /** What the fields hold at first. */
  first: FormValues
  bodyOf(entries: FormValues): RequestOf<O>
  isEmpty(answer: ResponseOf<O>): boolean
  children(answer: ResponseOf<O>): ReactNode
}

export function Question<O extends InsightOperation>({
  operation,
  title,
  bundle,
  fields,
  first,
  bodyOf,
  isEmpty,
  children,
}: Props<O>): ReactNode {
  const { channel } = useViewer()
  const [entries, setEntries] = useState(first)
  const { from, to, cohort } = entries
  const asked = useQuestion<InsightOperation>(operation, { channel, from, to, cohort, ...bodyOf(entries) })
  const query = asked.query as UseQueryResult<ResponseOf<O> & Coverage>
  return (
    <>
      <Panel title="Question">
        <Form onSend={setEntries}>
          <SimpleGrid
            cols={{ base: 2, md: 5 }}
            spacing="sm"
            verticalSpacing="xs"
            style={{ alignItems: 'end' }}
          >
            {fields}
            {'cohort' in operation.body.shape && (
              <Choice name="cohort" label="Among" of={bundle.cohorts.keys()} none="everyone" />
            )}
            <TextInput name="from" type="date" label="From" />
            <TextInput name="to" type="date" label="To" />
            <Button type="submit" loading={query.isFetching}>
              Show
            </Button>
          </SimpleGrid>
        </Form>
      </Panel>
      <Loaded query={query} bar={asked.bar}>
        {(answer) => (
          <Panel title={title} lead={`${answer.from} to ${answer.to}, in UTC`}>
            {answer.caveats.map((caveat) => (
              <Notice key={caveat} tone="warn">
                {caveat}
              </Notice>
            ))}
            {isEmpty(answer) ? (
              <Empty title="Too few people to show">
                No group has ten people. Try a longer period, or other events.
              </Empty>
            ) : (
              children(answer)
            )}
          </Panel>
        )}
      </Loaded>
    </>
  )
}
