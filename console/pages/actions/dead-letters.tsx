import type { ReactNode } from 'react'
import { Empty, Page } from '../../parts/page.tsx'
import { Mono } from '../../parts/values.tsx'
import { Queue } from './queue.tsx'

export default function DeadLetters(): ReactNode {
  return (
    <Page
      title="Dead letters"
      lead="Actions that could not be delivered. A retry keeps the idempotency key, so the target can tell a repeat."
    >
      <Queue
        state="dead"
        takes="operate"
        verbs={[
          { route: 'retry', label: 'Retry', done: 'queued again' },
          { route: 'cancel', label: 'Cancel', done: 'cancelled', isGrave: true },
        ]}
        columns={{
          Target: ({ target }) => target,
          Error: ({ last_error }) => <Mono>{last_error}</Mono>,
          Attempts: ({ attempts }) => attempts,
        }}
        empty={
          <Empty title="No dead letters">
            An action comes here when its target refuses it, or stays down for too long.
          </Empty>
        }
      />
    </Page>
  )
}
