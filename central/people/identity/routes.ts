import { randomUUID } from 'node:crypto'
import type { Api } from '../../../daemon/http/server.ts'
import type { NetworkClock } from '../../../dht/peers/network-clock.ts'
import { MIB, toUtf8 } from '../../../protocols/bytes.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { parseJson } from '../../../protocols/parse.ts'
import { SIGNATURE_HEADER } from '../../../protocols/telemetry/message.ts'
import { CLOCK_TOLERANCE } from '../../../protocols/time.ts'
import { DAMAGED } from '../../storage/db/damage.ts'
import type { IdentityCaller } from './callers.ts'
import type { JournalFact, KeepFacts } from './facts.ts'
import { type IdentityOperationName, OPERATIONS } from './operations.ts'
import {
  AskedMarks,
  CALLER_HEADER,
  type CallerList,
  isSignedBy,
  operationsIn,
  ROUTES,
  SignedIdentityCall,
} from './protocol.ts'
import type { IdentityService } from './service.ts'

export const MAX_CALL_BYTES = 16 * MIB

/** Serves central's calls. Each call must be signed by a listed caller, and is accepted only once. */
export function callRoutes(
  server: Api,
  service: IdentityService,
  list: CallerList,
  time: NetworkClock,
): void {
  const { callers } = list
  const session = randomUUID()
  const { guard, fingerprint } = service
  /** For each call's `jti`, the time until which the call would still count as fresh. */
  const seen = new Map<string, number>()

  const staleness = (call: SignedIdentityCall): PulseError | undefined => {
    const now = time.own()
    for (const [jti, until] of seen) {
      if (until >= now) break
      seen.delete(jti)
    }
    if (call.session !== session) return new PulseError('new_session', 'identity mapping has restarted')
    if (Math.abs(now - call.issued_at) > CLOCK_TOLERANCE)
      return new PulseError(
        'stale',
        "the call's time is over 60 s from identity mapping's; check both clocks",
      )
    if (seen.has(call.jti)) return new PulseError('replayed', 'that call has been made before')
    seen.set(call.jti, call.issued_at + CLOCK_TOLERANCE)
    return undefined
  }

  const answer = async (name: string, signature: string, body: Uint8Array): Promise<object> => {
    const caller = name as IdentityCaller
    const listed = Object.hasOwn(callers, name) ? callers[caller] : undefined
    // Nothing that an unknown caller sent is logged, because it could name anybody.
    const unread = { caller: listed ? caller : '(unknown)', operation: '', reason: '' }
    if (!listed || !isSignedBy(listed.key, signature, body)) {
      const message = "the call is not signed by a caller in identity mapping's callers.pub.json"
      return service.deny(unread, new PulseError(listed ? 'bad_signature' : 'unknown_key', message))
    }
    let call: SignedIdentityCall
    try {
      call = parseJson(SignedIdentityCall, body, 'the call')
    } catch (error) {
      return service.deny(unread, error as PulseError)
    }
    const about = { caller, operation: call.operation, reason: call.reason }
    const staleError = staleness(call)
    if (staleError) return service.deny(about, staleError)
    time.record('central', call.caller_time ?? call.issued_at)
    if (!Object.hasOwn(OPERATIONS, call.operation))
      return service.deny(about, new PulseError('forbidden', 'there is no such operation'))
    const { data: input, error } = OPERATIONS[call.operation as IdentityOperationName].input.safeParse(
      call.input,
    )
    if (error)
      return service.deny(about, new PulseError('malformed', `the input is not valid for ${call.operation}`))
    let facts: JournalFact[] = []
    const keep: KeepFacts = async (established) => {
      facts = established
    }
    const output = await service.handle({ ...about, input }, keep, operationsIn(list, caller))
    return { output, facts, mark: guard.watermark.newest }
  }

  server.get(ROUTES.hello, async ({ query }) => {
    const marks = parseJson(AskedMarks, toUtf8(`${Object(query).marks ?? '[]'}`), 'the marks')
    const isReadable = marks.length > 0 && guard.blocker?.code !== DAMAGED
    const lacking = (isReadable ? await guard.findLacking(marks) : []).map((mark) => marks.indexOf(mark))
    return { version: 1, fingerprint, session, now: time.own(), lacking, fault: guard.blocker?.code }
  })
  server.removeAllContentTypeParsers()
  server.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
    done(null, body),
  )
  server.post<{ Body?: Buffer }>(ROUTES.call, { bodyLimit: MAX_CALL_BYTES }, ({ headers, body }) =>
    answer(String(headers[CALLER_HEADER]), String(headers[SIGNATURE_HEADER]), body ?? new Uint8Array()),
  )
}
