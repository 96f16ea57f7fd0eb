import * as z from 'zod'
import { Id } from '../canonical.ts'
import { PublicKey } from '../crypto/keys.ts'
import { Root } from '../records/root.ts'
import { AdminRole } from '../roles.ts'
import { operation } from './operation.ts'

// A node's health and upkeep.

/** Something that makes a node DEGRADED, or that will unless somebody acts. */
const StatusProblem = z.object({ code: z.string(), message: z.string() })

/** How often a rule has fired on this node. */
export const Firing = z.object({
  channel: z.string(),
  rule_id: z.string(),
  action: z.string(),
  count: z.number(),
  last_fired_at: z.string(),
})
export type Firing = z.infer<typeof Firing>

export const NodeStatus = z.object({
  health: z.enum(['LIVE', 'DEGRADED']),
  problems: z.array(StatusProblem),
  /** What will become a problem unless somebody acts. */
  warnings: z.array(StatusProblem),
  conflicts: z.array(
    z.object({
      chain: z.string(),
      position: z.number(),
      ids: z.array(Id),
      /** The keys that signed more than one of the records. */
      signed_twice: z.array(PublicKey),
      open: z.boolean(),
    }),
  ),
  network: Id,
  peer_id: z.string(),
  peers: z.number(),
  /** On central, how many nodes other than replicas it checks itself against. */
  vouched_peers: z.number().optional(),
  registry: z.number(),
  epoch: z.number(),
  channels: z.record(
    z.string(),
    z.object({
      status: z.enum(['empty', 'pending', 'active', 'expired', 'halted']),
      monotonic_seq: z.number(),
      current_contract: z.nullable(Id),
      halt: z.boolean(),
      expires: z.string().nullable(),
    }),
  ),
  queue_depth: z.number(),
  /** Clients' calls that wait for central's reply, long polls among them. */
  open_calls: z.number(),
  tier: z.number(),
  /** How far this node's clock is ahead of central's, once a report has measured it. */
  clock_skew_ms: z.number().optional(),
  reports_waiting: z.number().optional(),
  edge_rules: z.array(Firing),
  archived_epochs: z.number().optional(),
})
export type NodeStatus = z.infer<typeof NodeStatus>

export const GET_STATUS = operation({
  method: 'GET',
  path: '/api/status',
  summary: "The node's health",
  roles: AdminRole.options,
  response: NodeStatus,
})

/** Identity mapping that runs by itself is not a peer, so it gives only a part of the status. */
export const GET_IDENTITY_STATUS = operation({
  method: 'GET',
  path: '/api/status',
  summary: "Show the node's health",
  roles: AdminRole.options,
  response: NodeStatus.pick({
    health: true,
    problems: true,
    warnings: true,
    channels: true,
    conflicts: true,
    edge_rules: true,
  }).extend({ profile: z.literal('identity') }),
})

// A probe can seldom keep a secret, so the two health checks need no token and reveal only yes or no.

export const CHECK_LIVE = operation({
  method: 'GET',
  path: '/health/live',
  summary: 'Answer while the node runs',
  roles: 'anyone',
  response: z.object({ status: z.literal('live') }),
})

export const CHECK_READY = operation({
  method: 'GET',
  path: '/health/ready',
  summary: 'Answer 200 if the node can take events, else 503',
  roles: 'anyone',
  statuses: [200, 503],
  response: z.object({ status: z.enum(['ready', 'not_ready']) }),
})

export const GET_VERSION = operation({
  method: 'GET',
  path: '/version',
  summary: "The node's release",
  roles: AdminRole.options,
  response: z.object({ version: z.string(), node: z.string(), profile: z.string() }),
})

export const GET_METRICS = operation({
  method: 'GET',
  path: '/metrics',
  summary: 'Metrics for Prometheus',
  roles: ['monitor', 'operate'],
  mediaTypes: ['text/plain'],
})

export const InternalEvent = z.object({
  event_type: z.templateLiteral([
    'pulse_internal.',
    z.enum([
      'contract_loaded',
      'event_ingested',
      'rule_evaluated',
      'decision_made',
      'experiment_assigned',
      'rate_limit_hit',
    ]),
  ]),
  /** When the first of the counted events happened. */
  emitted_at: z.string(),
  count: z.number(),
  fields: z.record(z.string(), z.string()),
})
export type InternalEvent = z.infer<typeof InternalEvent>

export const LIST_INTERNAL_EVENTS = operation({
  method: 'GET',
  path: '/api/internal-events',
  summary: "Read Pulse's own recent events on this replica, newest first",
  roles: ['developer', 'operate'],
  response: z.object({ events: z.array(InternalEvent) }),
})

export const SET_DRAINING = operation({
  method: 'POST',
  path: '/api/drain',
  summary: 'Stop taking batches, or take them again',
  roles: ['operate'],
  recorded: ['draining'],
  body: z.strictObject({ draining: z.boolean() }),
  response: z.object({ draining: z.boolean() }),
})

/** A request waits only so long for a backup, and then says that it is still running. */
const BackupProgress = z.union([
  z.object({ backup: z.string(), taken_at: z.string() }),
  z.object({ running: z.literal(true) }),
])

export const TAKE_BACKUP = operation({
  method: 'POST',
  path: '/api/backup',
  summary: 'Take a backup',
  roles: ['operate'],
  response: BackupProgress,
})

export const AWAIT_BACKUP = operation({
  method: 'GET',
  path: '/api/backup',
  summary: 'Wait for the backup that is under way',
  roles: ['operate'],
  response: BackupProgress,
})

/** What the operator confirms, because central cannot check it. */
export const Assurances = z.strictObject({
  alone: z.boolean().optional(),
  without_journal: z.boolean().optional(),
  own_restore: z.boolean().optional(),
})
export type Assurances = z.infer<typeof Assurances>

export const RECOVER = operation({
  method: 'POST',
  path: '/api/recover',
  summary: 'Go on after a restore',
  roles: ['operate'],
  recorded: 'by_route',
  body: Assurances,
  reportsProgress: true,
  response: z
    .strictObject(Root.shape.restored.def.innerType.shape)
    .partial()
    .extend({
      epoch: z.number(),
      revocations_replayed: z.number(),
      unmapped_erased: z.number(),
      journal_lines_unreadable: z.array(z.string()),
    }),
})
