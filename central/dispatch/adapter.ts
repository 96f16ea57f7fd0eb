import type { Params } from '../../policy/rule-set.ts'

/** An action as it leaves central. */
export interface Message {
  decision_id: string
  /** The same in every attempt. */
  idempotency_key: string
  action_type: string
  subject_id: string
  /** Only for an adapter that needs it. */
  identity?: string
  params: Params
  variant: string | null
  decided_at: string
}

/** `reason` goes into the audit log, so it is a code of the adapter's own and never the target's words. */
export type Result =
  | { status: 'success' }
  | { status: 'rejected'; reason: string }
  | { status: 'retry'; reason: string; notBeforeMs?: number }

/** Makes one attempt, and gives up when `signal` aborts. A throw counts as a failure worth retrying. */
export type Send = (message: Message, signal: AbortSignal) => Promise<Result>

/** One way to reach a target. Checks, claims, retries and records are the dispatcher's. */
export interface Adapter {
  readonly needsIdentity: boolean
  /** Called before each round, so a changed secret needs no restart. While it throws, actions wait. */
  prepare(): Promise<Send>
}
