import type { ReactNode } from 'react'
import { useViewer } from '../../node/caller.ts'
import { Empty, Page } from '../../parts/page.tsx'
import { Queue } from './queue.tsx'

export default function Approvals(): ReactNode {
  const { name } = useViewer()
  return (
    <Page
      title="Approvals"
      lead="Actions that go nowhere until a person lets them. Nobody approves their own request."
    >
      <Queue
        state="awaiting_approval"
        takes="approve"
        verbs={[
          {
            route: 'approve',
            label: 'Approve',
            done: 'approved',
            isBarred: ({ requested_by }) => requested_by === name,
          },
          { route: 'deny', label: 'Deny', done: 'denied', isGrave: true },
        ]}
        columns={{
          'Asked for by': ({ requested_by, rule_id }) =>
            requested_by === name ? 'you' : (requested_by ?? `the rule ${rule_id}`),
        }}
        empty={
          <Empty title="Nothing awaits approval">
            An action whose contract says requires_human_approval waits here.
          </Empty>
        }
      />
    </Page>
  )
}
