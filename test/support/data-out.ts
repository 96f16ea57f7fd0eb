import { once } from 'node:events'
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { Webhook } from 'standardwebhooks'
import { expect, onTestFinished } from 'vitest'
import { CentralConfig } from '../../central/config.ts'
import { restoreCentral } from '../../central/storage/backup.ts'
import { openBackup } from '../../daemon/backup/backup.ts'
import { openingKey } from '../../protocols/crypto/sealing.ts'
import { DAY, instant, MINUTE } from '../../protocols/time.ts'
import { shopBundle } from './bundles.ts'
import { command } from './commands.ts'
import { Federation, TOKEN } from './federation.ts'
import { key, seedOf } from './records.ts'
import { scratch } from './scratch.ts'

const SECRET = `whsec_${Buffer.alloc(32, 7).toString('base64')}`

/** The small shop with a cohort, and a banner whose parameter is computed from the order. */
export const outBundle = (edit = () => {}) =>
  shopBundle((shop) => {
    shop.cohorts = { big: { definition: 'subject.features.spend@v1 >= 500' } }
    shop.actions.banner.parameters.cents = { type: 'u32' }
    shop.rules[0].then.params.cents = { expr: 'event.cents' }
    edit(shop)
  })

export const synced = (shop) => Object.assign(shop.cohorts.big, { sync: { purpose: 'offers' } })

const keyOf = (row) => row.decision_id ?? `${row.subject_id} ${row.source} ${row.event_id}`
const inOrder = (rows) => rows.toSorted((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1))

/** Loads exports as the guide says. */
export class Warehouse {
  #rows = new Map()

  load(lines) {
    const upserted = lines.filter(({ op }) => op === 'upsert').map(keyOf)
    expect(new Set(upserted).size).toBe(upserted.length)
    expect(lines.map(({ op }) => op[0]).join('')).toMatch(/^d*u*c$/)
    for (const { op, ...line } of lines) {
      if (op === 'cursor') this.cursor = line.cursor
      else if (op === 'upsert') this.#rows.set(keyOf(line), line)
      else this.#delete(line)
    }
    return lines
  }

  #delete({ reason: _, before, ...equal }) {
    for (const [key, row] of this.#rows) {
      const isOld = before === undefined || (row.emitted_at ?? row.decided_at) < before
      if (isOld && Object.entries(equal).every(([name, value]) => row[name] === value)) this.#rows.delete(key)
    }
  }

  get rows() {
    return inOrder([...this.#rows.values()])
  }
}

/** A receiver that keeps a cohort's members as the guide says. */
async function startCrm() {
  const crm = { got: [], members: new Map(), answer: () => 204 }
  const server = createServer(async (request, response) => {
    const { type, data } = new Webhook(SECRET).verify(await text(request), request.headers)
    const status = await crm.answer(data)
    if (status < 300) {
      crm.got.push(data)
      if (type === 'cohort_entered') crm.members.set(data.params.member_id, data)
      if (type === 'cohort_left') crm.members.delete(data.params.member_id)
      for (const [id, { decided_at }] of type === 'cohort_resynced' ? crm.members : [])
        if (decided_at < data.params.before) crm.members.delete(id)
    }
    response.writeHead(status).end()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  return Object.assign(crm, {
    url: `http://127.0.0.1:${server.address().port}`,
    identities: () => Array.from(crm.members.values(), ({ identity }) => identity).sort(),
    reasons: () => crm.got.flatMap(({ params }) => params.reason ?? []),
  })
}

/** Central with a webhook for its cohort, and a warehouse for its events and for its decisions. */
export async function dataOut({ urls = {}, bundle = outBundle(), target = {} } = {}) {
  const federation = await Federation.found({ urls })
  const crm = await startCrm()
  const secret = { file: join(scratch({ secret: SECRET }), 'secret') }
  const holders = await Promise.all(['olga', 'omar'].map((name) => openingKey(seedOf(name))))
  const publicKeys = holders.map(({ publicKey }) => publicKey)
  const webhook = { type: 'webhook', url: crm.url, secret, cohorts: ['big'], identity: true, ...target }
  // The clock stands still, so an attempt that timed out on a busy machine would never be repeated.
  webhook.timeout_seconds = 60
  const settings = {
    backup: { dir: scratch(), keys: publicKeys, identity_keys: publicKeys },
    central: { journal_dir: scratch(), targets: { crm: webhook } },
  }
  const dir = federation.dirOf('central')
  writeFileSync(join(dir, 'identity.key'), 'the key file')
  const warehouses = { events: new Warehouse(), decisions: new Warehouse() }
  const world = { federation, crm, warehouses, central: await federation.central(settings) }
  await federation.publish(world.central, bundle)

  const run = (args, token = TOKEN, node = world.central) =>
    command([...(Array.isArray(args) ? args : args.split(' ')), '--url', node.adminUrl], {
      PULSE_TOKEN: token,
    })
  const exported = async (kind, cursor, node) => {
    const { code, stderr, lines } = await run(
      `export ${kind}${cursor ? ` --cursor ${cursor}` : ''}`,
      TOKEN,
      node,
    )
    expect(code, stderr).toBe(0)
    return lines
  }
  const follow = async (kind, node) =>
    warehouses[kind].load(await exported(kind, warehouses[kind].cursor, node))

  /** The rows in central's own tables, as they would be exported if nothing were renamed. */
  async function stored(kind) {
    const real = (await federation.rows('subjects')).filter(({ sandbox }) => sandbox === '')
    const ids = new Map(real.map((subject) => [subject.key, subject.subject_id]))
    const rows = (await federation.rows(kind)).filter(({ subject }) => ids.has(subject))
    const event = ({ source, event_id, event_type, purpose, emitted_at, ingested_at, fields }) => ({
      ...{ source, event_id, event_type, purpose, sample_rate: 1, fields: JSON.parse(fields) },
      ...{ emitted_at: instant(emitted_at), ingested_at: instant(ingested_at) },
    })
    const decision = ({ decision_id, rule_id, rule_version, action_type, audit_class, variant, ...row }) => ({
      ...{ decision_id, rule_id, rule_version, action_type, audit_class, variant },
      ...{ decided_at: instant(row.decided_at), params: JSON.parse(row.params) },
    })
    return inOrder(
      rows.map((row) => ({
        ...{ subject_id: ids.get(row.subject), contract_id: row.contract_id },
        ...(kind === 'events' ? event(row) : decision(row)),
      })),
    )
  }

  return Object.assign(world, {
    run,
    exported,
    follow,
    post: async (...items) => (await federation.post(world.central, items)).outcomes,
    erase: (identity) => world.central.admin('/api/subjects/erase', 'POST', { identity }),
    /** Has both warehouses follow, checks that they equal central, and returns the lines of the events' export. */
    async agree(node) {
      const lines = await follow('events', node)
      await follow('decisions', node)
      for (const [kind, { rows }] of Object.entries(warehouses)) expect(rows).toEqual(await stored(kind))
      return lines
    },
    /** Lets the time come for a sync's next run. */
    nextRun() {
      federation.now += 5 * MINUTE
    },
    /** Lets days pass under a renewed pointer, and waits for retention to have run. */
    async pass(days) {
      const [id] = world.central.ledger.channel('pulse/main', federation.now).accepted
      await federation.publish(
        world.central,
        { id, artifacts: new Map() },
        { at: federation.now + days * DAY },
      )
      federation.now += days * DAY
      const isDone = ({ task, began_at, after }) =>
        task === 'erasures' && after === null && began_at > federation.now - DAY
      await expect.poll(async () => (await federation.rows('retention_runs')).some(isDone)).toBe(true)
    },
    async addReplica() {
      const keys = world.central.ledger.registry.central
      const peer_keys = [...keys.peer_keys, key('replica').publicKey]
      await federation.amend(world.central, { central: { ...keys, peer_keys } })
      const replica = await federation.central({
        name: 'replica',
        peers: [world.central],
        central: settings.central,
      })
      await expect.poll(() => [replica.sequence(), replica.problems()]).toEqual([1, []])
      return replica
    },
    async rotate() {
      await federation.rotateSalt(world.central)
      await expect.poll(async () => (await federation.rows('salt_rotations'))[0]?.completed_at).toBeTruthy()
    },
    backUp: async () => (await world.central.admin('/api/backup', 'POST')).backup,
    async restore(backup, newUrls) {
      await world.central.stop()
      for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true })
      federation.urls = newUrls
      await restoreCentral(await openBackup(backup, holders), dir, CentralConfig.parse(newUrls))
      world.central = await federation.central(settings)
      await federation.publish(world.central, bundle)
    },
    async recover() {
      expect((await world.central.admin('/api/recover', 'POST', { alone: true })).error).toBeUndefined()
      await expect.poll(world.central.problems).toEqual([])
    },
  })
}
