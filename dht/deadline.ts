import { setMaxListeners } from '@libp2p/interface'
import { PulseError } from '../protocols/errors.ts'
import { SECOND } from '../protocols/time.ts'

export const REQUEST_TIMEOUT = 15 * SECOND

/** Runs `use` with a signal that aborts with a parent or after `timeout`, and leaves no listener behind. */
export async function within<T>(
  timeout: number,
  parent: AbortSignal | AbortSignal[],
  use: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const parents = [parent].flat()
  for (const each of parents) each.throwIfAborted()
  const controller = new AbortController()
  setMaxListeners(Infinity, controller.signal)
  const forward = (): void => controller.abort(parents.find(({ aborted }) => aborted)?.reason)
  const late = (): void =>
    controller.abort(new PulseError('timeout', `no answer within ${timeout / SECOND} s`, 'unknown'))
  const timer = setTimeout(late, timeout)
  for (const each of parents) each.addEventListener('abort', forward)
  try {
    return await use(controller.signal)
  } finally {
    clearTimeout(timer)
    for (const each of parents) each.removeEventListener('abort', forward)
  }
}

/** Stops waiting for `work`, which others may share, once `signal` aborts. */
export function untilAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const cancel = (): void => reject(signal.reason)
    if (signal.aborted) cancel()
    signal.addEventListener('abort', cancel)
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', cancel))
  })
}

const STOP_TIMEOUT = 3 * SECOND

/**
 * libp2p bounds its goodbyes with timers that keep no process alive, so Node could end with the caller still waiting.
 * This one does. A goodbye that fails changes nothing for someone who is leaving.
 */
export async function leave(stopping: Promise<void>): Promise<void> {
  await within(STOP_TIMEOUT, [], (signal) => untilAborted(stopping, signal)).catch(() => {})
}
