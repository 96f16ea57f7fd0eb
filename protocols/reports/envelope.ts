import * as z from 'zod'
import { Id } from '../canonical.ts'
import { describeIssue } from '../parse.ts'
import { Profile } from '../records/node.ts'
import { ChannelName } from '../records/registry.ts'
import { text } from '../records/signed.ts'

// The reports that a node sends to central about itself. They inform operators, and no decision depends on
// them.

const [MAJOR, MINOR] = [1, 0]
export const SCHEMA_VERSION = `${MAJOR}.${MINOR}`
export const SUPPORTED_MAJORS = [MAJOR]
export const MAX_LISTED = 16

export const HealthState = z.enum(['LIVE', 'DEGRADED', 'STALE', 'OFFLINE'])
export type HealthState = z.infer<typeof HealthState>

export const ReportType = z.enum([
  'health',
  'config_synced',
  'metrics_snapshot',
  'warning',
  'scan_summary',
  'trigger_fired',
])
export type ReportType = z.infer<typeof ReportType>

/** Whatever its operator calls a node. It proves nothing: only the peer id does. */
export const NodeName = text(64).check(z.regex(/^\P{Cc}*$/u, 'expected one line of text'))
export const Token = z
  .string()
  .regex(/^[\w.:+/-]{1,160}$/, 'expected up to 160 letters, digits and . : + / -')

const Code = z.string().regex(/^[A-Z][A-Z0-9_]{0,63}$/, 'expected a code such as QUEUE_FULL')
const Count = z.int().min(0)
const Time = z.iso
  .datetime()
  .regex(/\.\d{3,9}Z$/, 'expected UTC with milliseconds, such as 2026-01-31T12:00:00.000Z')
const Values = z.record(Token, z.union([text(160), z.number(), z.boolean()]))

/** `object` decides what becomes of a field that this release does not know. */
function envelopeOf(object: typeof z.strictObject) {
  const common = {
    event_id: Token,
    schema_version: z.string(),
    /** The network's id. */
    user_id: Token,
    /** The node's peer id. */
    engine_id: Token,
    source: Token,
    occurred_at: Time,
    sent_at: Time,
    correlation_id: Token,
    idempotency_key: Token,
    severity: z.enum(['INFO', 'WARNING', 'ERROR', 'CRITICAL']),
    /** How old the newest audit root that the node holds is. It says nothing of the node's health. */
    source_data_age_ms: Count.nullable(),
    engine_version: Token,
    config_version: Token,
    policy_version: Token,
  }
  const report = <T extends ReportType, S extends z.ZodType, P extends z.ZodRawShape>(
    type: T,
    status: S,
    payload: P,
  ) => object({ ...common, event_type: z.literal(type), status, payload: object(payload) })

  return z.discriminatedUnion('event_type', [
    report('health', HealthState, {
      health_state: HealthState,
      service_uptime_sec: Count,
      last_successful_sync_at: Time.nullable(),
      queue_depth: Count,
      storage_state: z.enum(['OK', 'FULL', 'FAILING']),
      clock_skew_ms: z.int().nullable(),
      reason_code: Code.nullable(),
      recovery_action: z.nullable(text(200)),
    }),
    report('config_synced', z.literal('SYNCED'), {
      name: z.nullable(NodeName),
      profile: Profile,
      tier: Count,
      settings_digest: Id,
      registry: Count,
      channels: z
        .array(object({ channel: ChannelName, monotonic_seq: Count, contract_id: z.nullable(Id) }))
        .max(MAX_LISTED),
    }),
    report('metrics_snapshot', z.literal('MEASURED'), {
      peers: Count,
      queue_depth: Count,
      queue_bytes: Count,
      open_calls: Count,
      epoch: Count,
      memory_bytes: Count,
      cpu_ms: Count,
      reports_waiting: Count,
      reports_dropped: Count,
    }),
    report('warning', z.enum(['RAISED', 'CLEARED']), { warning_code: Code, degrades: z.boolean() }),
    report('scan_summary', z.enum(['COMPLETED', 'PARTIAL']), {
      peers_caught_up: Count,
      records_taken: Count,
      records_put: Count,
      records_unplaced: Count,
      bundles_provided: Count,
    }),
    report('trigger_fired', z.literal('FIRED'), {
      trigger_id: text(160),
      trigger_instance_id: Token,
      trigger_category: Code,
      reason_code: Code,
      reason_text: text(300),
      policy_version: Token,
      threshold_snapshot: Values,
      observed_values: Values,
      priority: z.enum(['LOW', 'NORMAL', 'HIGH']),
      dedup_key: Token,
      cooldown_until: Time.nullable(),
    }),
  ])
}

export const Envelope = envelopeOf(z.strictObject)
/** A later minor version may add fields. They are dropped unread. */
const LaterEnvelope = envelopeOf(z.object as unknown as typeof z.strictObject)
export type Envelope = z.infer<typeof Envelope>
export type ReportOf<T extends ReportType> = Extract<Envelope, { event_type: T }>

/** The part of a report that the node's observer fills in. The reporter adds the rest of the envelope. */
export type ReportContent = {
  [T in ReportType]: Pick<ReportOf<T>, 'event_type' | 'severity' | 'status' | 'payload'> & {
    correlation_id?: string
  }
}[ReportType]

export const MAX_REPORT_BYTES = 4096

const Versioned = z.object({
  schema_version: z.string().regex(/^(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})$/, 'expected major.minor'),
})

export type EnvelopeError = { reason_code: string; reason_text: string }

/** Validates a report. No value is coerced or repaired. */
export function readEnvelope(value: unknown): Envelope | EnvelopeError {
  const violation = (error: z.ZodError): EnvelopeError => ({
    reason_code: 'SCHEMA_VIOLATION',
    reason_text: describeIssue(error).slice(0, 200),
  })
  const versioned = Versioned.safeParse(value)
  if (versioned.error) return violation(versioned.error)
  const [major = 0, minor = 0] = versioned.data.schema_version.split('.').map(Number)
  if (!SUPPORTED_MAJORS.includes(major))
    return { reason_code: 'UNSUPPORTED_VERSION', reason_text: `this release reads version ${MAJOR}.x` }

  const { data, error } = (minor > MINOR ? LaterEnvelope : Envelope).safeParse(value)
  if (error) return violation(error)
  if (new TextEncoder().encode(JSON.stringify(data)).length > MAX_REPORT_BYTES)
    return { reason_code: 'TOO_LARGE', reason_text: `a report holds ${MAX_REPORT_BYTES} bytes at most` }
  return data
}
