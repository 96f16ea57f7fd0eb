import { Button } from '@mantine/core'
import { useMutation } from '@tanstack/react-query'
import type { ReactNode } from 'react'
import type { Bundle } from '../../../contracts/bundle.ts'
import {
  SIMULATE_RULES,
  type SimulationDifference,
  type SimulationSummary,
} from '../../../protocols/admin/rules.ts'
import { fromUtf8 } from '../../../protocols/bytes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { admin } from '../../node/api.ts'
import { useViewer } from '../../node/caller.ts'
import { Failure } from '../../parts/loaded.tsx'
import { Figures, Panel } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { count, Pairs, ShortId, Time } from '../../parts/values.tsx'
import { useWaiting } from '../../parts/waiting.tsx'

const EXAMPLES = 10

function decided(decisions: SimulationDifference['draft']): ReactNode {
  if (decisions.length === 0) return 'nothing'
  return decisions.map(({ rule_id, action_type, params }) => (
    <div key={rule_id}>
      <b>{rule_id}</b> {action_type} <Pairs of={params} />
    </div>
  ))
}

function Result({
  summary,
  examples,
}: {
  summary: SimulationSummary
  examples: SimulationDifference[]
}): ReactNode {
  return (
    <>
      <Figures
        of={{
          People: count(summary.subjects),
          Events: count(summary.events),
          'Other outcomes': count(summary.different),
          'People affected': count(summary.subjects_affected),
        }}
      />
      <Rows
        label="Decisions by rule"
        areFigures
        of={Object.entries(summary.rules).filter(([, { current, draft }]) => current !== draft)}
        columns={{
          Rule: ([id]) => id,
          'Decisions today': ([, { current }]) => count(current),
          'With the draft': ([, { draft }]) => count(draft),
        }}
      />
      <Rows
        label="Examples"
        of={examples}
        columns={{
          Person: ({ subject_id }) => <ShortId id={subject_id} />,
          When: ({ at }) => <Time at={at} />,
          Today: ({ current }) => decided(current),
          'With the draft': ({ draft }) => decided(draft),
        }}
      />
    </>
  )
}

export function Simulation({ draft }: { draft: Bundle | undefined }): ReactNode {
  const { channel } = useViewer()
  const { bar, wait } = useWaiting()
  const { mutate, data, error, isPending } = useMutation({
    mutationFn: ({ id, artifacts }: Bundle) =>
      wait(async ({ signal, onProgress }) => {
        const body = {
          channel,
          bundle: id,
          artifacts: [...artifacts.values()].map(fromUtf8),
          limit: EXAMPLES,
        }
        const examples: SimulationDifference[] = []
        onProgress({ done: 0, total: 0 })
        for await (const line of admin.stream(SIMULATE_RULES, body, { signal })) {
          if (line.kind === 'summary') return { summary: line, examples }
          if (line.kind === 'difference') examples.push(line)
          else onProgress(line)
        }
        throw new PulseError('incomplete', 'central stopped before the simulation was done', 'unknown')
      }),
  })
  return (
    <Panel
      title="Simulation"
      lead="Runs both bundles over the stored events, and changes nothing"
      aside={
        <Button
          variant="default"
          disabled={!draft}
          loading={isPending}
          onClick={() => draft && mutate(draft)}
        >
          Simulate
        </Button>
      }
    >
      {bar}
      <Failure error={error} />
      {data && <Result {...data} />}
    </Panel>
  )
}
