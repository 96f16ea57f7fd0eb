import * as z from 'zod'
import { JsonObject } from '../devices/action.ts'
import { ActionTarget } from '../names.ts'
import { type AdminRole, READERS } from '../roles.ts'
import { Email, PurposeName } from '../telemetry/batch.ts'
import { Identity } from '../telemetry/ids.ts'
import { AfterDecision, Line, MAX_ROWS, OnChannel } from './fields.ts'
import { operation } from './operation.ts'

// The outbox of actions, and what an operator can do to them.

/** `withdrawn` is for the moment between a revocation and the audit record that closes the action. */
export const ACTION_STATES = ['awaiting_approval', 'pending', 'dead', 'withdrawn'] as const

/** These roles see every action's state, but its person and parameters only where their work needs them. */
export const ACTION_HANDLERS = ['operate', 'approve', 'issue'] as const

const VIEWERS = [...READERS, ...ACTION_HANDLERS]
const DecisionId = z.string().regex(/^[0-9A-Z]{26}$/, 'expected a decision id')

export const ActionView = z.object({
  decision_id: z.string(),
  rule_id: z.string(),
  action_type: z.string(),
  target: z.string(),
  state: z.string(),
  waiting_for: z.string(),
  attempts: z.number(),
  last_error: z.string().nullable(),
  requested_by: z.string().nullable(),
  decided_at: z.string(),
  due_at: z.string().nullable(),
  /** The person and the parameters are left out for a token that may not see them. */
  subject_id: z.string().optional(),
  params: z.optional(JsonObject),
})
export type ActionView = z.infer<typeof ActionView>

export const LIST_ACTIONS = operation({
  method: 'GET',
  path: '/api/actions',
  summary: 'List the actions that have not been delivered',
  roles: VIEWERS,
  query: z.strictObject({
    after: AfterDecision,
    state: z.enum(ACTION_STATES).optional(),
    target: ActionTarget.optional(),
    rule: Line.optional(),
  }),
  cursor: 'after',
  response: z.object({ actions: z.array(ActionView), next: z.string().nullable() }),
})

/** An action that has left the outbox has the state `closed`, and few other fields. */
export const ActionStatus = ActionView.partial().extend({
  acks: z.array(
    z.object({
      status: z.string(),
      reason: z.string().nullable(),
      attempts: z.number(),
      record_id: z.string(),
      recorded_at: z.string(),
    }),
  ),
})
export type ActionStatus = z.infer<typeof ActionStatus>

export const GET_ACTION = operation({
  method: 'GET',
  path: '/api/actions/status',
  summary: "Show what has become of a decision's action",
  roles: VIEWERS,
  query: z.strictObject({ decision_id: DecisionId }),
  response: ActionStatus,
})

export const Marker = z.object({
  record_id: z.string(),
  action_type: z.string(),
  params: JsonObject,
  actor: z.string(),
  marked_at: z.string(),
})
export type Marker = z.infer<typeof Marker>

export const ISSUE_ACTION = operation({
  method: 'POST',
  path: '/api/actions/issue',
  summary: 'Issue an action by hand',
  roles: ['issue'],
  recorded: 'by_route',
  body: OnChannel.extend({
    identity: z.optional(Identity),
    action: Line,
    params: z.record(z.string(), z.unknown()).default({}),
    reason: Line,
  }),
  response: z.union([ActionView, Marker]),
})

export const LIST_MARKERS = operation({
  method: 'GET',
  path: '/api/actions/markers',
  summary: 'List launches and other markers',
  roles: VIEWERS,
  response: z.object({ markers: z.array(Marker) }),
})

const actionCommand = (verb: string, role: AdminRole, summary: string) =>
  operation({
    method: 'POST',
    path: `/api/actions/${verb}`,
    summary,
    roles: [role],
    recorded: 'by_route',
    body: z.strictObject({ decision_ids: z.array(DecisionId).min(1).max(MAX_ROWS), reason: Line }),
    response: z.object({ count: z.number() }),
  })

/** Each command applies to all of the named actions, or to none. */
export const ACTION_COMMANDS = {
  approve: actionCommand('approve', 'approve', "Approve actions that are not one's own request"),
  deny: actionCommand('deny', 'approve', 'Refuse actions that await approval'),
  retry: actionCommand('retry', 'operate', 'Send dead letters again, under the same idempotency keys'),
  cancel: actionCommand('cancel', 'operate', 'Drop waiting actions and dead letters'),
}
export type ActionCommandName = keyof typeof ACTION_COMMANDS

export const UNSUPPRESS_ADDRESS = operation({
  method: 'POST',
  path: '/api/mail/unsuppress',
  summary: 'Let mail go again to an address that bounced or complained, or that unsubscribed from a purpose',
  roles: ['operate'],
  recorded: 'by_route',
  body: z.strictObject({ address: Email, purpose: z.optional(PurposeName) }),
  response: z.object({ subject_ids: z.array(z.string()) }),
})
