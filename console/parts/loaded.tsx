import { Anchor, Skeleton } from '@mantine/core'
import type { ReactNode } from 'react'
import { Notice } from './page.tsx'

/** The node's messages are written to follow "error: ", with commands in backticks. */
export function sentence(text: string): ReactNode {
  const parts = text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).split('`')
  return parts.map((part, index) =>
    index % 2 ? (
      <code key={index} className="mono">
        {part}
      </code>
    ) : (
      part
    ),
  )
}

export function Failure({ error, onRetry }: { error: Error | null; onRetry?(): void }): ReactNode {
  if (!error) return null
  return (
    <Notice tone="bad">
      {sentence(error.message)}
      {onRetry && (
        <Anchor component="button" type="button" underline="always" ml="sm" onClick={() => onRetry()}>
          Try again
        </Anchor>
      )}
    </Notice>
  )
}

interface Props<T> {
  query: { data: T | undefined; error: Error | null; refetch(): unknown }
  /** Shows how far a long read is. */
  bar?: ReactNode
  children(data: T): ReactNode
}

/** What was loaded stays in view when a later read fails, under the reason why it may be out of date. */
export function Loaded<T>({ query: { data, error, refetch }, bar, children }: Props<T>): ReactNode {
  return (
    <>
      {bar}
      <Failure error={error} onRetry={refetch} />
      {data === undefined ? !error && <Skeleton h={120} aria-busy /> : children(data)}
    </>
  )
}
