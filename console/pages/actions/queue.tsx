import { Button, Group, Text } from '@mantine/core'
import { useInfiniteQuery } from '@tanstack/react-query'
import { type ReactNode, useState } from 'react'
import {
  ACTION_COMMANDS,
  type ActionCommandName,
  type ActionView,
  GET_ACTION,
  LIST_ACTIONS,
} from '../../../protocols/admin/actions.ts'
import type { RequestOf } from '../../../protocols/admin/operation.ts'
import { type AdminRole, READERS } from '../../../protocols/roles.ts'
import { admin, LIVE } from '../../node/api.ts'
import { useViewer } from '../../node/caller.ts'
import { useConfirm } from '../../parts/confirm.tsx'
import { Loaded } from '../../parts/loaded.tsx'
import { Facts, Notice, Panel } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { Mono, Pairs, ShortId, shorten, Time, To } from '../../parts/values.tsx'

export interface Verb {
  route: ActionCommandName
  label: string
  done: string
  isGrave?: boolean
  isBarred?(action: ActionView): boolean
}

interface Props {
  state: RequestOf<typeof LIST_ACTIONS>['state']
  takes: AdminRole
  verbs: Verb[]
  columns: Record<string, (action: ActionView) => ReactNode>
  empty: ReactNode
}

/** In a large outbox, empty pages may come before the first action in a state. */
async function pageAfter(state: Props['state'], after: string, signal: AbortSignal) {
  let page = await admin.call(LIST_ACTIONS, { state, after }, { signal })
  while (page.actions.length === 0 && page.next !== null)
    page = await admin.call(LIST_ACTIONS, { state, after: page.next }, { signal })
  return page
}

/** The actions in one state, oldest first, with what a person may do to each. */
export function Queue({ state, takes: role, verbs, columns, empty }: Props): ReactNode {
  const { may } = useViewer()
  const [dialog, ask] = useConfirm()
  const [outcome, setOutcome] = useState<string>()
  const query = useInfiniteQuery({
    queryKey: [LIST_ACTIONS.path, state],
    queryFn: ({ pageParam: after, signal }) => pageAfter(state, after, signal),
    initialPageParam: '',
    getNextPageParam: ({ next }) => next,
    ...LIVE,
  })
  const confirm = (
    { route, label, done, isGrave }: Verb,
    { decision_id, action_type, params, subject_id }: ActionView,
  ): void =>
    ask({
      title: `${label} ${action_type}`,
      verb: label,
      isGrave,
      outdates: [LIST_ACTIONS, GET_ACTION],
      details: (
        <Facts
          of={{
            Decision: <Mono>{decision_id}</Mono>,
            Person: subject_id && <ShortId id={subject_id} />,
            Parameters: params && <Pairs of={params} />,
          }}
        />
      ),
      async send(reason) {
        const { count } = await admin.call(ACTION_COMMANDS[route], { decision_ids: [decision_id], reason })
        setOutcome(count > 0 ? `${action_type} is ${done}.` : 'Somebody else had already dealt with it.')
      },
    })
  const buttons = (action: ActionView): ReactNode => (
    <Group gap={6} wrap="nowrap">
      {verbs.map((verb) => (
        <Button
          key={verb.route}
          size="compact-sm"
          variant={verb.isGrave ? 'default' : 'filled'}
          disabled={verb.isBarred?.(action)}
          onClick={() => confirm(verb, action)}
        >
          {verb.label}
        </Button>
      ))}
    </Group>
  )
  return (
    <>
      {dialog}
      {outcome && <Notice tone="good">{outcome}</Notice>}
      <Panel title="Waiting" lead={may(role) ? 'The oldest first' : `Acting on these takes the role ${role}`}>
        <Loaded query={query}>
          {({ pages }) => (
            <Rows
              label="Actions"
              of={pages.flatMap(({ actions }) => actions)}
              empty={empty}
              columns={{
                Action: ({ action_type, params }) => (
                  <>
                    <Text size="sm" fw={600}>
                      {action_type}
                    </Text>
                    <Pairs of={params} />
                  </>
                ),
                Decision: ({ decision_id: id }) =>
                  may(...READERS) ? (
                    <To path={`/audit/record/${id}`}>
                      <Mono>{shorten(id)}</Mono>
                    </To>
                  ) : (
                    <ShortId id={id} />
                  ),
                ...columns,
                Decided: ({ decided_at }) => <Time at={decided_at} />,
                Verdict: may(role) && buttons,
              }}
            />
          )}
        </Loaded>
        {query.hasNextPage && (
          <Button variant="default" onClick={() => query.fetchNextPage()}>
            Load later ones
          </Button>
        )}
      </Panel>
    </>
  )
}
