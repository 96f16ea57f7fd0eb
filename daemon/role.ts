import type { Peer } from '../dht/peer.ts'
import type { Level } from '../dht/storage/level.ts'
import type { ErrorCode } from '../protocols/errors.ts'
import type { AuditSource } from '../protocols/exchanges/audit.ts'
import type { RpcHandler } from '../protocols/exchanges/calls.ts'
import type { BatchResponse, SealedBatch } from '../protocols/exchanges/delivery.ts'
import type { ReportRequest, ReportResponse } from '../protocols/reports/exchange.ts'
import type { Log } from '../protocols/runtime/log.ts'
import type { Clock } from '../protocols/time.ts'
import type { AdminAction } from './admin/server.ts'
import type { BackupPart } from './backup/backup.ts'
import type { BackupConfig } from './backup/config.ts'
import type { Api } from './http/server.ts'

/** Something that makes a node DEGRADED, or that will unless somebody acts. */
export interface Problem {
  code: ErrorCode
  message: string
}

export const PRIORITIES = ['high', 'normal', 'low'] as const
export type Priority = (typeof PRIORITIES)[number]

/** The queued bytes of one sender and of all senders, and how full the queue is, from 0 to 1. */
export interface QueueLoad {
  own: number
  total: number
  fill: number
}

export interface RoleContext {
  /** The node's folder. */
  dir: string
  peer: Peer
  level: Level
  clock: Clock
  log: Log
}

/** The behaviour that a profile, edge or central, adds to the peer that every node runs. */
export interface Role {
  /** Handles a batch from the peer `sender` in `addressGroup`, and resolves with its final response. */
  receive(
    sender: string,
    batch: SealedBatch,
    onQueued: () => void,
    priority: Priority,
    addressGroup: string,
  ): Promise<BatchResponse>
  /** Answers a client's sealed call, or passes it on. */
  call?: RpcHandler
  /** The queue's load for a sender, which is given as a peer id or an address group. */
  loadOf(sender: string): QueueLoad
  /** Resolves once every accepted batch is on disk. Only an edge has such a queue. */
  queueWritten?(): Promise<unknown>
  audit: AuditSource
  status(): { queue_depth: number; problems: Problem[] }
  /** What needs somebody's attention, though the node is healthy. */
  warnings?(): Problem[]
  /** The profile's own metrics, in Prometheus's text format. */
  metrics?(): Promise<string>
  /** Receives the reports of the node `sender`. Only central implements it. */
  takeReports?(sender: string, request: ReportRequest): Promise<ReportResponse>
  /** Adds the profile's routes to the admin API. */
  adminRoutes?(admin: Api): void
  /** Puts an admin action in the profile's audit log, before it runs. */
  recordAdmin?(action: AdminAction): Promise<void>
  /** The profile's own parts of a backup. Throws if a backup could not be restored safely. */
  backupParts?(config: BackupConfig): BackupPart[]
  /** Where the profile takes requests from outside, if it does. */
  publicUrl?: string
  /** Called once the peer is running. */
  start(): void
  stop(): Promise<void>
}

export type CreateRole = (context: RoleContext) => Promise<Role>

/** The way in over plain HTTP, which a node of either profile may run. */
export interface Gateway extends Pick<Role, 'status' | 'start' | 'stop'> {
  url: string
  queueWritten(): Promise<unknown>
  adminRoutes(admin: Api): void
}

/** `obstacle` says why the node takes nothing new, if so. */
export type CreateGateway = (
  context: RoleContext & { role: Role; obstacle(): Problem | undefined },
) => Promise<Gateway>
