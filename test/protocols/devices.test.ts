import { readFileSync } from 'node:fs'
import { decode, encode, rfc8949EncodeOptions } from 'cborg'
import { describe, expect, it } from 'vitest'
import { vouchingOf } from '../../central/devices/vouching.ts'
import { Consent } from '../../central/subjects/consent.ts'
import { fromHex, toHex, toUtf8 } from '../../protocols/bytes.ts'
import { idOf, idOfBytes } from '../../protocols/canonical.ts'
import { signingKey } from '../../protocols/crypto/keys.ts'
import { SignedAction, signAction, verifyAction } from '../../protocols/devices/action.ts'
import { toBase64url } from '../../protocols/devices/base64url.ts'
import { makeCall } from '../../protocols/devices/call.ts'
import {
  currentConsentToken,
  makeConsentToken,
  verifyConsentToken,
} from '../../protocols/devices/consent-token.ts'
import { makePairingToken, verifyPairingToken } from '../../protocols/devices/pairing.ts'
import { signMessage } from '../../protocols/telemetry/message.ts'
import { DAY, instant, MINUTE } from '../../protocols/time.ts'
import { key, T0 } from '../support/records.ts'

const network = idOf('a network')

describe('a consent token', () => {
  const corpus = JSON.parse(readFileSync(new URL('consent-tokens.json', import.meta.url)))
  const { device_key, subject_id, generation, signed_at, vectors } = corpus
  const [now, valid] = [Date.parse(signed_at), vectors[0].token]
  const refusalOf = (token, held = { id: subject_id, generation }) => {
    const device = { subject: { ...held, consent: new Consent(Consent.NONE) }, row: held }
    return vouchingOf({ signed_at, consent_tokens: [token] }, device_key, device, now)('analytics')
  }

  it.for(vectors)('is judged as its vector says: $name', ({ token, refusal }) => {
    const expected = {
      status: 'rejected',
      reason: 'malformed_token',
      detail: expect.stringContaining(refusal ?? ''),
    }
    expect(refusalOf(token)).toEqual(refusal ? expected : undefined)
  })

  it('is the same bytes every time, in the deterministic CBOR that another encoder writes', () => {
    const claim = { subject_id, generation, purpose: 'analytics', granted_at: Date.parse(corpus.granted_at) }
    expect(makeConsentToken(signingKey(fromHex(corpus.seed)), claim, now)).toBe(valid)
    const [headers, , payload] = decode(Buffer.from(valid, 'base64url').subarray(1), { useMaps: true })
    for (const bytes of [headers, payload])
      expect(toHex(encode(decode(bytes, { useMaps: true }), rfc8949EncodeOptions))).toBe(toHex(bytes))
  })

  it('is sent again for some minutes, and is judged anew for its key and its time at each use', () => {
    const claim = { subject_id, generation, purpose: 'analytics', granted_at: null }
    const tokenAt = (minutes) =>
      currentConsentToken(signingKey(fromHex(corpus.seed)), claim, T0 + minutes * MINUTE)
    expect(tokenAt(9)).toBe(tokenAt(0))
    expect(tokenAt(10)).not.toBe(tokenAt(0))
    const use =
      (minutes, deviceKey = device_key) =>
      () => {
        const time = T0 + minutes * MINUTE
        return verifyConsentToken(tokenAt(0), {
          deviceKey,
          subject_id,
          generation,
          signedAt: time,
          now: time,
        })
      }
    expect(use(9)()).toEqual({ purpose: 'analytics', grantedAt: 0 })
    expect(use(62)).toThrow('had expired')
    expect(use(9, key('another').publicKey)).toThrow('another device')
  })

  it('outlasts a new salt, and no change to any of its bytes', () => {
    expect(refusalOf(valid, { id: `subj_${'ef'.repeat(32)}`, generation: 2 })).toBeUndefined()
    const bytes = Buffer.from(valid, 'base64url')
    for (const [index, byte] of bytes.entries())
      expect(refusalOf(toBase64url(bytes.with(index, byte ^ 1)))?.reason).toBe('malformed_token')
  })
})

it('a pairing token serves one device key, on one network, for ten minutes', () => {
  const [service, deviceKey] = [key('billing'), key('phone').publicKey]
  const token = makePairingToken(service, { network, identity: 'ann', device_key: deviceKey }, T0)
  const expected = { network, deviceKey, now: T0, isService: (signer) => signer === service.publicKey }
  const check = (overrides, text = token) => verifyPairingToken(text, { ...expected, ...overrides })
  expect(check().identity).toBe('ann')
  expect(() => check({ now: T0 + 10 * MINUTE })).toThrow('has expired')
  expect(() => check({ now: T0 - 2 * MINUTE })).toThrow('over 60 s ahead')
  expect(() => check({ network: idOf('another') })).toThrow('another network')
  expect(() => check({ deviceKey: key('thief').publicKey })).toThrow('another device key')
  expect(() => check({ isService: () => false })).toThrow('does not let')
  const lasting = toUtf8(JSON.stringify({ ...check(), service: undefined, expires_at: instant(T0 + DAY) }))
  expect(() => check({}, toBase64url(signMessage('pairing', service, lasting)))).toThrow('10 minutes at most')
})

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
