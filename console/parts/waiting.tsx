import { Button, Group, Progress as ProgressBar } from '@mantine/core'
import { type UseQueryResult, useQuery } from '@tanstack/react-query'
import { type ReactNode, useEffect, useRef, useState } from 'react'
import type { CallOptions } from '../../protocols/admin/client.ts'
import type { JsonOperation, Progress, RequestOf, ResponseOf } from '../../protocols/admin/operation.ts'
import { PulseError } from '../../protocols/errors.ts'
import { admin } from '../node/api.ts'

const CANCELLED = new PulseError('abandoned', 'you cancelled this.')

interface Waiting {
  /** A progress bar and a Cancel button, once the node has reported progress and until the call is over. */
  bar: ReactNode
  /** Makes a call that the button cancels. So do the next call, and leaving the page. */
  wait<T>(call: (options: Required<CallOptions>) => Promise<T>): Promise<T>
}

export function useWaiting(): Waiting {
  const [progress, setProgress] = useState<Progress>()
  const current = useRef<AbortController>(undefined)
  const cancel = (): void => current.current?.abort(CANCELLED)
  useEffect(() => () => current.current?.abort(CANCELLED), [])
  return {
    bar: progress && (
      <Group gap="sm">
        <ProgressBar flex={1} aria-label="Progress" value={(100 * progress.done) / (progress.total || 1)} />
        <Button variant="default" size="xs" onClick={cancel}>
          Cancel
        </Button>
      </Group>
    ),
    async wait(call) {
      cancel()
      const own = new AbortController()
      current.current = own
      try {
        return await call({ signal: own.signal, onProgress: setProgress })
      } catch (error) {
        throw own.signal.aborted ? CANCELLED : error
      } finally {
        if (current.current === own) setProgress(undefined)
      }
    },
  }
}

/** Like `useRead`, for an operation that may take long. */
export function useQuestion<O extends JsonOperation>(
  operation: O,
  request: RequestOf<O>,
): { query: UseQueryResult<ResponseOf<O>>; bar: ReactNode } {
  const { bar, wait } = useWaiting()
  const query = useQuery({
    queryKey: [operation.path, request],
    queryFn: ({ signal }) =>
      wait((options) =>
        admin.call<JsonOperation>(operation, request, {
          ...options,
          signal: AbortSignal.any([signal, options.signal]),
        }),
      ),
  })
  return { query: query as UseQueryResult<ResponseOf<O>>, bar }
}
