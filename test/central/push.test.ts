import { createECDH, createPublicKey, randomBytes, verify } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import ece from 'http_ece'
import { expect, it, onTestFinished } from 'vitest'
import { acceptsSubscription } from '../../central/actions/dispatch/push/services.ts'
import { DAY, MINUTE } from '../../protocols/time.ts'
import { command } from '../support/commands.ts'
import { Device } from '../support/devices.ts'
import { shop, starterBundle } from '../support/outbound.ts'

/** A push service and the browser behind it. `answers` has the status for each path. */
async function pushService() {
  const [privateKey, authSecret] = [createECDH('prime256v1'), randomBytes(16)]
  const keys = { p256dh: privateKey.generateKeys('base64url'), auth: authSecret.toString('base64url') }
  const service = { got: [], answers: {}, keys }
  const server = createServer(async (request, response) => {
    const payload = JSON.parse(
      ece.decrypt(await buffer(request), { version: 'aes128gcm', privateKey, authSecret }),
    )
    service.got.push({ path: request.url, headers: request.headers, payload })
    response.writeHead(service.answers[request.url] ?? 201, { location: '/elsewhere' }).end()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  return Object.assign(service, { origin: `http://127.0.0.1:${server.address().port}` })
}

/** The claims of a VAPID header, if the key signed them. */
function claimsOf(authorization, publicKey) {
  const [, signed, claims, signature] = /^vapid t=([\w-]+\.([\w-]+))\.([\w-]+), k=/.exec(authorization)
  const point = Buffer.from(publicKey, 'base64url')
  const [x, y] = [1, 33].map((start) => point.toString('base64url', start, start + 32))
  const key = createPublicKey({ format: 'jwk', key: { kty: 'EC', crv: 'P-256', x, y } })
  const isSigned = verify(
    'sha256',
    Buffer.from(signed),
    { key, dsaEncoding: 'ieee-p1363' },
    Buffer.from(signature, 'base64url'),
  )
  return isSigned && JSON.parse(Buffer.from(claims, 'base64url'))
}

it('a push reaches the browser encrypted and signed, follows no redirect, and drops a subscription that is gone', async () => {
  const service = await pushService()
  const { origin, keys, got } = service
  const contact = 'mailto:ops@shop.example'
  const push = {
    type: 'web_push',
    actions: ['send_push'],
    key: { file: 'push.key' },
    contact,
    origins: [origin],
  }
  const { federation, central, post, issue, waiting, endOf, prepared } = await shop({
    central: { targets: { push } },
    bundle: await starterBundle(
      [
        'telemetry.yaml',
        '\ncategories:',
        '\nprofile: { first_name: { type: string, purpose: marketing.push } }\ncategories:',
      ],
      ['templates/whats_new_push.yaml', 'New in the shop', 'New in the shop for {{profile.first_name}}'],
    ),
    prepare: (dir) => command(['target', 'push-key', join(dir, 'push.key')]),
  })
  const { public_key } = await (await fetch(`${central.role.publicUrl}/api/push/key`)).json()
  expect(public_key).toBe(prepared.json.public_key)
  for (const name of ['phone', 'laptop']) {
    const device = await Device.of(federation, central, 'ann', { name, consents: false })
    await device.ask('push_subscribe', { endpoint: `${origin}/${name}`, keys })
  }
  await post(
    { identity: 'ann', consent: { 'marketing.push': true } },
    { identity: 'ann', profile: { first_name: 'Ann' } },
  )
  const send = (answers) => {
    federation.now += DAY
    service.answers = answers
    got.length = 0
    return issue('send_push', 'ann', { template_id: 'whats_new_push', deeplink: '/new', priority: 'high' })
  }

  const first = await send({ '/laptop': 410, '/phone': 503 })
  await expect.poll(waiting).toMatchObject([{ last_error: 'http_503' }])
  service.answers = {}
  federation.now += MINUTE
  await expect.poll(() => endOf(first)).toBe('success')
  expect(got.map(({ path }) => path).sort()).toEqual(['/laptop', '/phone', '/phone'])
  const { decision_id } = first
  expect(got[2]).toMatchObject({
    headers: { topic: decision_id, urgency: 'high', ttl: '86400' },
    payload: {
      decision_id,
      title: 'New in the shop for Ann',
      body: expect.stringContaining('See what'),
      deeplink: '/new',
    },
  })
  expect(claimsOf(got[2].headers.authorization, public_key)).toMatchObject({ aud: origin, sub: contact })
  expect(got[0].headers.authorization).toBe(got[1].headers.authorization)

  // Edge's service throttles with 406.
  const throttled = await send({ '/phone': 406 })
  await expect.poll(waiting).toMatchObject([{ waiting_for: 'retry', last_error: 'http_406' }])
  service.answers = {}
  federation.now += MINUTE
  await expect.poll(() => endOf(throttled)).toBe('success')

  const redirected = await send({ '/phone': 307 })
  await expect.poll(() => endOf(redirected)).toBe('rejected http_307')
  expect(got).toHaveLength(1)
  const last = await send({ '/phone': 404 })
  await expect.poll(() => endOf(last)).toBe('unreachable no_subscription')
})

it.each([
  ['https://fcm.googleapis.com/fcm/send/a', true],
  ['https://updates.push.services.mozilla.com/wpush/v2/a', true],
  ['https://jmt17.google.com/fcm/send/a', true],
  ['https://script.google.com/fcm/send/a', false],
  ['https://web.push.apple.com/a', true],
  ['https://wns2-par02p.notify.windows.com/w/?token=a', true],
  ['http://fcm.googleapis.com/a', false],
  ['https://fcm.googleapis.com:8443/a', false],
  ['https://fcm.googleapis.com.other.example/a', false],
  ['https://fcm.googleapis.com@other.example/a', false],
  ['https://other.example/web.push.apple.com', false],
  ['http://127.0.0.1:8080/a', false],
  ['no address', false],
])('takes %s for a known push service: %s', (endpoint, isKnown) => {
  expect(acceptsSubscription({}, { endpoint })).toBe(isKnown)
})
