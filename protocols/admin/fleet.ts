import * as z from 'zod'
import { Id } from '../canonical.ts'
import { Profile } from '../records/node.ts'
import { Envelope, HealthState, NodeName, ReportType } from '../reports/envelope.ts'
import { FleetPolicy } from '../reports/exchange.ts'
import { AdminRole } from '../roles.ts'
import { MAX_ROWS, QueryInteger } from './fields.ts'
import { operation } from './operation.ts'

// The nodes that report to central.

/** Central also checks that the peer id parses. That needs libp2p, which the console does not load. */
const OfNode = z.strictObject({ peer_id: z.string() })

/** Anyone can make a peer key and be a guest. A member is named by the registry or admitted by an operator. */
export const NodeMembership = z.enum(['member', 'guest'])
export type NodeMembership = z.infer<typeof NodeMembership>

export const NodeView = z.object({
  peer_id: z.string(),
  name: z.string().nullable(),
  standing: NodeMembership,
  state: HealthState,
  reason_code: z.string().nullable(),
  profile: z.nullable(Profile),
  tier: z.number().nullable(),
  engine_version: z.string().nullable(),
  last_heartbeat_at: z.string().nullable(),
  clock_skew_ms: z.number().nullable(),
  source_data_age_ms: z.number().nullable(),
  queue_depth: z.number().nullable(),
  storage_state: z.enum(['OK', 'FULL', 'FAILING']).nullable(),
  service_uptime_sec: z.number().nullable(),
  registry: z.number().nullable(),
  channels: z.array(
    z.object({ channel: z.string(), monotonic_seq: z.number(), contract_id: z.nullable(Id) }),
  ),
  policy_version: z.string(),
})
export type NodeView = z.infer<typeof NodeView>

export const LIST_FLEET = operation({
  method: 'GET',
  path: '/api/fleet',
  summary: 'List the nodes that report to central',
  roles: AdminRole.options,
  response: z.object({ policy: FleetPolicy, nodes: z.array(NodeView) }),
})

export const ReceivedReport = z.intersection(Envelope, z.object({ received_at: z.string() }))
export type ReceivedReport = z.infer<typeof ReceivedReport>

export const LIST_NODE_REPORTS = operation({
  method: 'GET',
  path: '/api/fleet/reports',
  summary: "Read a node's reports, the last to occur first",
  roles: AdminRole.options,
  query: OfNode.extend({
    event_type: ReportType.optional(),
    limit: QueryInteger.min(1).max(MAX_ROWS).default(50),
  }),
  response: z.object({ reports: z.array(ReceivedReport) }),
})

export const ADMIT_NODE = operation({
  method: 'POST',
  path: '/api/fleet/admit',
  summary: 'Make a node a member',
  roles: ['operate'],
  recorded: ['peer_id', 'name'],
  body: OfNode.extend({ name: z.optional(NodeName) }),
  response: NodeView,
})

export const FORGET_NODE = operation({
  method: 'POST',
  path: '/api/fleet/forget',
  summary: 'Forget a node and its reports',
  roles: ['operate'],
  recorded: ['peer_id'],
  body: OfNode,
  response: z.object({ forgotten: z.string() }),
})
