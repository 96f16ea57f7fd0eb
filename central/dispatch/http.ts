import { SECOND } from '../../protocols/time.ts'
import type { Result } from './adapter.ts'

/** Posts, and follows no redirect. The status is the whole answer, so a body of any size costs nothing. */
export async function post(url: string, request: RequestInit): Promise<Result> {
  const response = await fetch(url, { ...request, method: 'POST', redirect: 'manual' })
  await response.body?.cancel().catch(() => {})
  const { ok, status, headers } = response
  if (ok) return { status: 'success' }
  const reason = `http_${status}`
  if (status < 500 && status !== 408 && status !== 429) return { status: 'rejected', reason }
  const after = headers.get('retry-after') ?? ''
  const wait = /^\d+$/.test(after) ? Number(after) * SECOND : Date.parse(after) - Date.now()
  return { status: 'retry', reason, notBeforeMs: wait || 0 }
}
