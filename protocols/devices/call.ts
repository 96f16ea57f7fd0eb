import { randomBytes } from '@noble/hashes/utils.js'
import * as z from 'zod/mini'
import { toHex, toUtf8 } from '../bytes.ts'
import { Id, idOfBytes } from '../canonical.ts'
import { PublicKey, type SigningKey } from '../crypto/keys.ts'
import { PulseError } from '../errors.ts'
import { formatVersion, parse, parseJson } from '../parse.ts'
import { Identity } from '../telemetry/batch.ts'
import { signMessage, verifyMessage } from '../telemetry/message.ts'
import { Instant, instant, MINUTE } from '../time.ts'
import { OPERATIONS, type OperationName, type Params, type Result } from './operations.ts'

export const MAX_CALL_BYTES = 64 * 1024
/** The largest reply through a relay. Only an export can be larger, and it must then be fetched over HTTP. */
export const MAX_SEALED_REPLY_BYTES = 8 * 1000 * 1000
/** How far `signed_at` may be from central's clock, either way. Within it, a call is answered once. */
export const CALL_WINDOW = 5 * MINUTE

export const Call = z.strictObject({
  version: formatVersion(1),
  network: Id,
  operation: z.string().check(z.maxLength(64)),
  nonce: z.string().check(z.regex(/^[0-9a-f]{32}$/)),
  signed_at: Instant,
  /** Only a service names the person. */
  identity: z.optional(Identity),
  params: z.unknown(),
})
export type Call = z.infer<typeof Call>

const CallFailure = z.object({
  status: z.enum(['refused', 'later']),
  reason: z.string(),
  message: z.string(),
  retry_after_seconds: z.optional(z.number()),
})
export type CallOutcome<T = unknown> = { status: 'ok'; result: T } | z.infer<typeof CallFailure>

/** Central's answer to one call by one key, signed with its action key. */
export const replyWith = <Result extends z.ZodMiniType>(result: Result) =>
  z.intersection(
    z.object({ version: formatVersion(1), call: Id, caller: PublicKey, received_at: Instant }),
    z.union([z.object({ status: z.literal('ok'), result }), CallFailure]),
  )
const Reply = replyWith(z.unknown())
export type Reply<T = unknown> = CallOutcome<T> & {
  version: 1
  call: Id
  caller: PublicKey
  received_at: string
}

export interface Request<Name extends OperationName> {
  network: Id
  operation: Name
  params: Params<Name>
  identity?: string | undefined
}

export interface SignedCall<Name extends OperationName> {
  path: string
  /** The JSON that is posted over HTTP. */
  body: Uint8Array
  /**
   * Signs the call. A detached signature goes in the `Pulse-Signature` header. Otherwise the message holds
   * the body, and is sealed for a relay.
   */
  sign(detached?: boolean): Uint8Array
  /** Throws unless central signed the reply, and for this very call. */
  readReply(actionKey: PublicKey, message: Uint8Array, detachedBody?: Uint8Array): Reply<Result<Name>>
}

/** Builds a call, which is valid for one attempt. A retry must build a new one. */
export function makeCall<Name extends OperationName>(
  key: SigningKey,
  { network, operation, params, identity }: Request<Name>,
  now: number,
): SignedCall<Name> {
  const { path, result } = OPERATIONS[operation]
  const nonce = toHex(randomBytes(16))
  const call = { version: 1, network, operation, nonce, signed_at: instant(now), identity, params }
  const body = toUtf8(JSON.stringify(call))
  return {
    path,
    body,
    sign: (detached) => signMessage('call', key, body, detached),
    readReply(actionKey, message, detachedBody) {
      const signed = verifyMessage('reply', (signer) => signer === actionKey, message, detachedBody)
      const reply = parseJson(Reply, signed.body, 'the reply')
      if (reply.call !== idOfBytes(body) || reply.caller !== key.publicKey)
        throw new PulseError('wrong_reply', 'the reply answers another call')
      if (reply.status !== 'ok') return reply
      return { ...reply, result: parse(result, reply.result, `the result of ${operation}`) as Result<Name> }
    },
  }
}
