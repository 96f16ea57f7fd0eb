import { execFileSync, spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { get } from 'node:https'
import { join } from 'node:path'
import { expect, it } from 'vitest'
import { Federation, TOKEN } from '../support/federation.ts'

const statusAt = (url) =>
  fetch(`${url}/api/status`, { headers: { authorization: `Bearer ${TOKEN}` } }).then(
    ({ status }) => status,
    () => 'cut off',
  )

it('refuses to listen beyond loopback in the clear', async () => {
  const federation = await Federation.found()
  await expect(federation.edge('a', { admin_listen: '0.0.0.0:0' })).rejects.toThrow('admin_tls')
  await expect(federation.central({ central: { public_listen: '[::]:0' } })).rejects.toThrow(
    'central.public_tls',
  )
})

it('behind a proxy takes connections from that alone, and still serves its own machine', async () => {
  const federation = await Federation.found()
  const behind = (name, proxy) => federation.edge(name, { admin_tls: { proxies: [proxy] } })
  const [near, far] = [await behind('near', '127.0.0.0/30'), await behind('far', '127.0.0.9')]
  expect(await Promise.all([near.adminUrl, far.adminUrl, far.localUrl].map(statusAt))).toEqual([
    200,
    'cut off',
    200,
  ])
})

it.skipIf(spawnSync('openssl', ['version']).error)(
  'serves with a certificate, and takes up its renewal',
  async () => {
    const federation = await Federation.found()
    const dir = federation.dirOf('central')
    const issue = () => {
      const request = 'req -x509 -newkey ed25519 -nodes -subj /CN=pulse -addext subjectAltName=IP:127.0.0.1'
      execFileSync('openssl', `${request} -keyout key.pem -out cert.pem`.split(' '), {
        cwd: dir,
        stdio: 'ignore',
      })
      return readFileSync(join(dir, 'cert.pem'))
    }
    const first = issue()
    const tls = { certificate: 'cert.pem', key: 'key.pem' }
    const central = await federation.central({ admin_tls: tls, central: { public_tls: tls } })
    const answers = (ca) =>
      Promise.all(
        [central.adminUrl, central.role.publicUrl].map(
          (url) =>
            new Promise((resolve) =>
              get(`${url}/api/openapi.json`, { ca, agent: false }, (response) =>
                resolve(response.resume().statusCode),
              ).on('error', ({ code }) => resolve(code)),
            ),
        ),
      )
    expect(await answers(first)).toEqual([401, 200])
    const renewed = issue()
    await expect.poll(() => answers(renewed)).toEqual([401, 200])
    expect(await statusAt(central.localUrl)).toBe(200)
  },
)
