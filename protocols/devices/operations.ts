import * as z from 'zod/mini'
import { PublicKey } from '../crypto/keys.ts'
import { ExposureReports } from '../experiments/assignment-inputs.ts'
import { Instant } from '../time.ts'
import { DecisionId, JsonObject, SignedAction } from './action.ts'
import { PersonState } from './state.ts'

/** The longest wait of a long poll. It is shorter than the timeouts of proxies and relays. */
export const MAX_WAIT_SECONDS = 25
export const MAX_KNOWN_ACTIONS = 200

export interface Operation {
  /** Over HTTP, a call is a POST to this path. */
  path: string
  summary: string
  /**
   * Who may call it. `stranger`: any key. `device`: an enrolled device key. `person`: an enrolled device key,
   * or a service key that names an identity.
   */
  caller: 'stranger' | 'device' | 'person'
  /**
   * Set if a replay would do harm. The call is then remembered in the database, and otherwise only by one
   * replica.
   */
  once?: true
  params: z.ZodMiniType
  result: z.ZodMiniType
}

const Nothing = z.strictObject({})
const Done = z.object({})
const Recorded = z.object({ recorded: z.boolean() })
const Base64url = (length: number) => z.string().check(z.regex(new RegExp(`^[\\w-]{${length}}={0,2}$`)))
const Endpoint = z.string().check(z.maxLength(2048))

/** A push subscription, as `PushSubscription.toJSON()` returns it. */
export const PushSubscription = z.object({
  endpoint: Endpoint,
  keys: z.object({ p256dh: Base64url(87), auth: Base64url(22) }),
})

export const ActionAck = z.strictObject({
  decision_id: DecisionId,
  status: z.enum(['success', 'rejected', 'deferred']),
  /** The reason goes into the audit log, which outlives an erasure, so it is a code and not free text. */
  reason: z.optional(
    z.string().check(z.regex(/^[a-z][a-z0-9_]{0,63}$/, 'expected a code such as no_handler')),
  ),
  completed_at: Instant,
})
export type ActionAck = z.infer<typeof ActionAck>

/** Everything that an app may ask of central, apart from sending batches. */
export const OPERATIONS = {
  enrol: {
    path: '/api/devices/enrol',
    summary: 'Enrol the signing key as a device, with a pairing token',
    caller: 'stranger',
    params: z.strictObject({
      pairing_token: z.string().check(z.maxLength(4096)),
      /** When the person last granted a purpose on this device. Someone who was erased is enrolled only if that is later. */
      granted_at: z.optional(Instant),
    }),
    result: z.object({ device_id: z.string(), state: PersonState }),
  },
  rekey: {
    path: '/api/devices/rekey',
    summary: "Replace the device's key",
    caller: 'device',
    params: z.strictObject({ new_key: PublicKey, proof: z.string().check(z.maxLength(512)) }),
    result: Done,
  },
  sign_out: {
    path: '/api/devices/sign-out',
    summary: 'End the enrolment of the device',
    caller: 'device',
    params: Nothing,
    result: Done,
  },
  state: {
    path: '/api/subjects/state',
    summary: "Read the person's consent, and what client rules need",
    caller: 'person',
    params: Nothing,
    result: PersonState,
  },
  pending: {
    path: '/api/actions/pending',
    summary: 'Fetch actions, or wait for one',
    caller: 'person',
    params: z.strictObject({
      wait_seconds: z._default(z.number().check(z.minimum(0), z.maximum(MAX_WAIT_SECONDS)), 0),
      /** The actions that the caller holds and has not closed with an ack. */
      known: z._default(z.array(DecisionId).check(z.maxLength(MAX_KNOWN_ACTIONS)), []),
      state_tag: z.optional(z.string().check(z.maxLength(64))),
    }),
    result: z.object({
      actions: z.array(SignedAction),
      /** Those among `known` that must no longer be shown. */
      withdrawn: z.array(DecisionId),
      /** The person's state. It is left out if its tag still equals `state_tag`. */
      state: z.optional(PersonState),
    }),
  },
  ack: {
    path: '/api/actions/ack',
    summary: 'Say what came of an action',
    caller: 'person',
    params: ActionAck,
    /** False if the action had ended already, or is not this person's. */
    result: Recorded,
  },
  expose: {
    path: '/api/experiments/expose',
    summary: 'Say which variants were shown',
    caller: 'person',
    params: ExposureReports,
    result: Done,
  },
  decided: {
    path: '/api/decisions/decided',
    summary: "Record a client rule's decision",
    caller: 'device',
    params: JsonObject,
    result: Recorded,
  },
  aggregate: {
    path: '/api/features/aggregate',
    summary: 'Report an on-device metric',
    caller: 'device',
    params: JsonObject,
    result: Recorded,
  },
  push_key: {
    path: '/api/push/key',
    summary: 'Read the VAPID key to subscribe with',
    caller: 'person',
    params: Nothing,
    result: z.object({ public_key: z.nullable(z.string()) }),
  },
  push_subscribe: {
    path: '/api/push/subscribe',
    summary: 'Register a Web Push subscription',
    caller: 'person',
    once: true,
    params: PushSubscription,
    result: Done,
  },
  push_unsubscribe: {
    path: '/api/push/unsubscribe',
    summary: 'Remove a Web Push subscription',
    caller: 'person',
    once: true,
    params: z.strictObject({ endpoint: Endpoint }),
    result: Done,
  },
  export: {
    path: '/api/subjects/export',
    summary: 'Export all that is held of the person',
    caller: 'person',
    once: true,
    params: Nothing,
    result: JsonObject,
  },
  erase: {
    path: '/api/subjects/erase',
    summary: 'Erase the person, and with them all their devices',
    caller: 'person',
    once: true,
    params: Nothing,
    result: z.object({ erasure_id: z.string(), erased_at: Instant }),
  },
  why: {
    path: '/api/decisions/why',
    summary: "Explain one of the person's own decisions",
    caller: 'person',
    params: z.strictObject({ decision_id: DecisionId }),
    result: z.object({
      decision_id: DecisionId,
      decided_at: Instant,
      action_type: z.string(),
      rule_id: z.string(),
      /** Sentences for the person to read. */
      summary: z.string(),
      reasons: z.array(z.string()),
      /** Withdrawing this consent stops such actions. */
      purpose: z.nullable(z.string()),
    }),
  },
  referral_code: {
    path: '/api/referrals/code',
    summary: 'Make a referral code for the person',
    caller: 'person',
    once: true,
    params: z.strictObject({ valid_days: z._default(z.int().check(z.minimum(1), z.maximum(365)), 90) }),
    result: z.object({ code: z.string(), expires_at: Instant }),
  },
  referral_use: {
    path: '/api/referrals/use',
    summary: "Use another person's referral code",
    caller: 'person',
    params: z.strictObject({ code: z.string().check(z.maxLength(64)) }),
    result: z.object({ status: z.enum(['referred', 'repeat']) }),
  },
} as const satisfies Record<string, Operation>

export type OperationName = keyof typeof OPERATIONS
export type Params<Name extends OperationName> = z.input<(typeof OPERATIONS)[Name]['params']>
export type ParsedParams<Name extends OperationName> = z.output<(typeof OPERATIONS)[Name]['params']>
export type Result<Name extends OperationName> = z.output<(typeof OPERATIONS)[Name]['result']>
