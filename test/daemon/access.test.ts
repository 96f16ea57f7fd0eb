import { Validator } from '@seriousme/openapi-schema-validator'
import { describe, expect, it } from 'vitest'
import { DAY } from '../../protocols/time.ts'
import { command, desk } from '../support/commands.ts'
import { Federation, TOKEN } from '../support/federation.ts'
import { filesHolding } from '../support/processes.ts'

const call = (node, token, path, method = 'GET') =>
  fetch(node.adminUrl + path, { method, headers: { authorization: `Bearer ${token}` } })

async function withTokens() {
  const { federation, central } = await Federation.withCentral()
  const as = (token, line, node = central) =>
    command([...line.split(' '), '--url', node.adminUrl], { PULSE_TOKEN: token })
  const create = async (flags) => (await as(TOKEN, `token create ${flags}`)).json.token
  return { federation, central, as, create }
}

describe('a named token', () => {
  it('does what its roles allow, and the audit log says who did it', async () => {
    const { federation, central, as, create } = await withTokens()
    const ann = await create('ann --role pause')
    expect(await as(ann, 'decision list')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('takes the role developer or'),
    })
    expect((await as(ann, 'rule pause R1 --reason misfire')).code).toBe(0)
    const bodies = (await federation.rows('audit_records')).map(({ body }) => JSON.parse(body))
    expect(bodies.filter(({ actor }) => actor)).toMatchObject([
      {
        kind: 'admin_action',
        actor: 'owner',
        route: '/api/tokens',
        details: { name: 'ann', roles: ['pause'] },
      },
      { kind: 'rule_paused', actor: 'ann' },
    ])
    expect(federation.logs).toContainEqual(expect.objectContaining({ actor: 'ann', route: '/api/decisions' }))
    await central.stop()
    expect([
      filesHolding(federation.dirOf('central'), ann),
      JSON.stringify(federation.logs).includes(ann),
    ]).toEqual([[], false])
  })

  it('sees only the decisions of the audit classes that it may read', async () => {
    const { federation, central, as, create } = await withTokens()
    await federation.decide(central, 2)
    const seen = []
    for (const role of ['marketing', 'finance', 'sec_audit'])
      seen.push((await as(await create(`${role} --role ${role}`), 'decision list')).lines.length)
    expect(seen).toEqual([2, 0, 2])
    const [{ decision_id: id }] = await central.decisions()
    await as(TOKEN, `decision show ${id}`)
    const bodies = (await federation.rows('audit_records')).map(({ body }) => JSON.parse(body))
    expect(bodies).toContainEqual(expect.objectContaining({ actor: 'owner', details: { id } }))
  })

  it('ends when it is revoked or expires, over a restart too, and its name is never used again', async () => {
    const { federation, central, as, create } = await withTokens()
    const tokens = [
      await create('ann --role operate'),
      await create('bob --role operate --days 1'),
      await create('cat --role operate'),
    ]
    const statuses = (node) =>
      Promise.all(tokens.map(async (token) => (await call(node, token, '/api/status')).status))
    expect((await as(tokens[2], 'token create dan --role erase')).stderr).toContain('admin.token')
    await as(TOKEN, 'token revoke ann')
    expect(await statuses(central)).toEqual([401, 200, 200])
    expect((await as(TOKEN, 'token create ann --role operate')).stderr).toContain('choose another name')
    await central.stop()
    federation.now += DAY
    expect(await statuses(await federation.central())).toEqual([401, 401, 200])
  })

  it('is not sent over a network in the clear', async () => {
    const { federation, central } = await withTokens()
    const refused = await desk(federation, central).run('token list --url http://pulse.invalid:1')
    expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('use https') })
  })
})

it('each API describes itself, and every admin route enforces the roles that it lists', async () => {
  const { central, create } = await withTokens()
  const admin = await central.admin('/api/openapi.json')
  const open = await (await fetch(`${central.role.publicUrl}/api/openapi.json`)).json()
  for (const document of [admin, open])
    expect(await new Validator().validate(structuredClone(document))).toEqual({ valid: true })
  const bodyOf = (document, path) => document.paths[path].post.requestBody.content['application/json'].schema
  expect(bodyOf(admin, '/api/rules/pause').required).toEqual(['rule', 'reason'])
  expect(bodyOf(open, '/api/events/ingest').required).toContain('items')

  const token = await create('mo --role marketing')
  for (const [path, methods] of Object.entries(admin.paths)) {
    for (const [method, { summary, 'x-roles': roles }] of Object.entries(methods)) {
      const { status } = await call(central, token, path, method)
      expect([path, Boolean(summary), status === 403]).toEqual([path, true, !roles.includes('marketing')])
    }
  }
})
