import { expect, it } from 'vitest'
import { toUtf8 } from '../../protocols/bytes.ts'
import { idOf, idOfBytes } from '../../protocols/canonical.ts'
import { SignedAction, signAction, verifyAction } from '../../protocols/devices/action.ts'
import { makeCall } from '../../protocols/devices/call.ts'
import { signMessage } from '../../protocols/telemetry/message.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { key, T0 } from '../support/records.ts'

const network = idOf('a network')

it('an action holds only as it was signed, for its own person, until it expires', () => {
  const about = { network, subject_id: 'subj_1' }
  const action = signAction(key('action'), {
    ...{ type: 'action', version: 1, ...about, decision_id: '0'.repeat(26), action_type: 'banner' },
    ...{ issued_at: instant(T0), expires_at: instant(T0 + DAY), parameters: { id: 'a' }, variant: null },
    added_later: true,
  })
  const check = (changes, overrides) => () =>
    verifyAction(SignedAction.parse({ ...action, ...changes }), {
      actionKey: key('action').publicKey,
      ...about,
      now: T0,
      ...overrides,
    })
  expect(check()).not.toThrow()
  expect(check({ parameters: { id: 'b' } })).toThrow('did not sign')
  expect(check({}, { subject_id: 'subj_2' })).toThrow('another network or person')
  expect(check({}, { now: T0 + DAY })).toThrow('expired')
})

it("a reply counts only if it is central's, to this call by this key", () => {
  const make = () => makeCall(key('phone'), { network, operation: 'sign_out', params: {} }, T0)
  const [call, other] = [make(), make()]
  const read =
    (overrides, signer = 'action') =>
    () => {
      const about = {
        version: 1,
        call: idOfBytes(call.body),
        caller: key('phone').publicKey,
        received_at: instant(T0),
      }
      const body = toUtf8(JSON.stringify({ ...about, status: 'ok', result: {}, ...overrides }))
      return call.readReply(key('action').publicKey, signMessage('reply', key(signer), body))
    }
  expect(read()().status).toBe('ok')
  expect(read({}, 'relay')).toThrow('does not let')
  expect(read({ call: idOfBytes(other.body) })).toThrow('another call')
  expect(read({ caller: key('thief').publicKey })).toThrow('another call')
})
