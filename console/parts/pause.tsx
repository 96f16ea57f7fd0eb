import { Button } from '@mantine/core'
import type { ReactNode } from 'react'
import type { useConfirm } from './confirm.tsx'

interface Props {
  of: 'rules' | 'experiments'
  name: string
  isPaused: boolean
  body: object
  ask: ReturnType<typeof useConfirm>[1]
}

export function PauseButton({ of, name, isPaused, body, ask }: Props): ReactNode {
  const verb = isPaused ? 'Resume' : 'Pause'
  const title = `${verb} ${name}`
  const details = 'This takes effect at once, with no signatures. What has been decided is still delivered.'
  return (
    <Button
      size="compact-sm"
      variant="default"
      aria-label={title}
      onClick={() => ask({ title, verb, details, path: `${of}/${verb.toLowerCase()}`, body, changes: [of] })}
    >
      {verb}
    </Button>
  )
}
