import type { ReactNode } from 'react'
import type { Holdout } from '../../../central/insights/holdout.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { Empty, Figures } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { count, decimal, percent, State } from '../../parts/values.tsx'
import { Choice, Question } from './question.tsx'

function Comparison({ people, mean, rate }: Holdout): ReactNode {
  return (
    <>
      <Figures of={{ 'People held out': count(people.held_out), 'Everyone else': count(people.others) }} />
      <Rows
        label="Against the holdout"
        areFigures
        of={[
          { name: 'For each person', format: decimal, ...mean },
          { name: 'People with any', format: percent, ...rate },
        ]}
        columns={{
          Measure: ({ name }) => name,
          'Held out': ({ held_out, format }) => format(held_out),
          'Everyone else': ({ others, format }) => format(others),
          Difference: ({ difference, format }) => format(difference),
          '95% interval, for one look': ({ interval, format }) => interval?.map(format).join(' to ') ?? '–',
          Finding: ({ interval, is_clear }) =>
            interval && (
              <State tone={is_clear ? 'info' : 'plain'}>{is_clear ? 'differs' : 'may be chance'}</State>
            ),
        }}
      />
    </>
  )
}

export function HoldoutView({ bundle }: { bundle: Bundle }): ReactNode {
  const totals = [...bundle.metrics.values()]
    .filter(
      ({ aggregate, formula }) => !formula && ['count', 'sum', 'distinct'].includes(aggregate?.kind ?? ''),
    )
    .map(({ key }) => key)
  const [first] = totals
  if (!first)
    return <Empty title="No metric can be an outcome">Add a count or a sum to the semantic contract.</Empty>
  return (
    <Question<Holdout>
      {...{ kind: 'holdout', title: 'What all experiments together did', bundle, first: { metric: first } }}
      fields={<Choice name="metric" label="Metric" of={totals} first={first} />}
      bodyOf={({ metric }) => ({ metric })}
      isEmpty={({ people }) => people.others === null}
    >
      {(answer) => <Comparison {...answer} />}
    </Question>
  )
}
