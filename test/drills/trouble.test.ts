import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it } from 'vitest'
import { withSettings } from '../../cli/node/config.ts'
import { grant, order, shopFiles } from '../support/bundles.ts'
import { kill, startDev, startNodeProcess, statusOf } from '../support/processes.ts'
import { pulseNode } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

const ndjson = (...items) => items.map((item) => `${JSON.stringify(item)}\n`).join('')

/** Commands against one node of a dev network, and the round of proposing, signing and publishing. */
function deskAt(dev, node) {
  const run = (...args) => dev.quickly(node, args)
  const enact = async (keys, ...args) => {
    const file = join(scratch(), 'proposal.json')
    await run(...args, '--out', file)
    for (const key of keys.slice(0, 2)) await run('sign', file, '--key', key, '--yes')
    expect((await run('publish', file)).code).toBe(0)
    return file
  }
  return { run, enact }
}

it.skipIf(!hasShared)(
  'scenario 8: what --no-wait queued outlives SIGTERM, SIGKILL of every node and a halt, and gives the exact figures',
  async () => {
    const dev = await startDev('--bundle', sharedPath('examples/purchases/bundle'))
    const { central, edges, keys, via } = dev
    const { run, enact } = deskAt(dev, edges[1])
    const emit = (edge, file, ...flags) => via(edge, ['emit', file, '--key', keys.service, ...flags])
    const decisions = async () => (await run('decision', 'list', '--dir', central.dir)).lines
    const purchases = sharedPath('examples/purchases/events.ndjson')

    const renewal = await enact(keys.signers, 'channel', 'renew', 'pulse/main')
    await kill(central)
    expect((await emit(edges[0], purchases, '--no-wait')).json).toMatchObject({ queued: 6919 })
    await kill(edges[0], 'SIGTERM')
    const restarted = await startNodeProcess(edges[0].dir)
    expect(restarted.websocket).toBe(edges[0].websocket)
    expect(restarted.websocket).toMatch(/^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/ws\/p2p\//)
    await kill(restarted)
    await enact(keys.signers, 'channel', 'halt', 'pulse/main', '--reason', 'a drill')
    await kill(edges[1])

    await Promise.all([central, edges[1]].map(({ dir }) => startNodeProcess(dir)))
    await expect.poll(async () => (await statusOf(central)).channels['pulse/main'].halt).toBe(true)
    await startNodeProcess(edges[0].dir)
    await expect.poll(async () => (await statusOf(edges[0])).channels['pulse/main'].halt).toBe(true)
    expect((await run('publish', renewal)).code).toBe(1)

    const late = ndjson(
      { identity: 'someone', consent: { personalization: false } },
      { identity: 'someone', consent: { personalization: true } },
    )
    const during = await emit(edges[0], join(scratch({ 'late.ndjson': late }), 'late.ndjson'))
    expect(during).toMatchObject({
      code: 3,
      json: { consent_changes: 1, unsent: 1 },
      stderr: expect.stringContaining('a drill'),
    })
    expect(await decisions()).toEqual([])

    await enact(keys.signers, 'channel', 'resume', 'pulse/main')
    await expect.poll(async () => (await statusOf(edges[0])).queue_depth).toBe(0)
    const rules = (await decisions()).map(({ rule_id }) => rule_id)
    expect(['R0001', 'R0002'].map((id) => rules.filter((each) => each === id).length)).toEqual([593, 235])
    expect((await emit(edges[1], purchases)).json).toMatchObject({
      accepted: 0,
      duplicate: 6221,
      rejected: { consent_missing: 698 },
    })
  },
)

it('central gets new keys, is backed up, loses its folder, and comes back by the commands alone', async () => {
  const dev = await startDev('--bundle', scratch(shopFiles()), '--edges', 1)
  const { central, edges, keys, via } = dev
  const { run, enact } = deskAt(dev, edges[0])
  const node = (...args) => pulseNode([...args, '--dir', central.dir, '--json'])
  const emit = (file, ...flags) => via(edges[0], ['emit', file, '--key', keys.service, ...flags])
  const files = scratch({
    'orders.ndjson': ndjson(grant('ann'), order('ann', 'a'), order('ann', 'b'), order('ann', 'c', 'free')),
    'no.ndjson': ndjson({ identity: 'ann', consent: { analytics: false } }),
  })

  const operators = keys.anchors.slice(0, 2)
  const sealingKeys = []
  for (const key of operators) sealingKeys.push((await run('key', 'show', key)).json.sealing_key)
  const config = join(central.dir, 'config.yaml')
  const settings = {
    'backup.dir': scratch(),
    'backup.keys': sealingKeys,
    'backup.identity_keys': sealingKeys,
    'central.journal_dir': scratch(),
  }
  await kill(central, 'SIGTERM')
  const queued = await emit(join(files, 'orders.ndjson'), '--no-wait')
  expect(queued).toMatchObject({ code: 1, json: { queued: 2, rejected: { schema_violation: 1 } } })

  writeFileSync(config, withSettings(readFileSync(config, 'utf8'), settings))
  const { file } = (await node('rotate', 'action', 'sealing', 'audit')).json
  await enact(keys.anchors, 'registry', 'propose', '--central', file)
  const running = await startNodeProcess(central.dir)
  await expect.poll(async () => (await run('decision', 'list', '--dir', central.dir)).lines).toHaveLength(1)
  const { backup } = (await node('backup')).json
  expect((await emit(join(files, 'no.ndjson'))).code).toBe(0)
  await run('audit', 'seal', '--dir', central.dir)

  await running.stop('SIGKILL')
  rmSync(central.dir, { recursive: true })
  expect(await node('restore', backup, '--key', operators[0])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('needs 2'),
  })
  expect((await node('restore', backup, ...operators.flatMap((key) => ['--key', key]))).code).toBe(0)
  expect(await startNodeProcess(central.dir)).toMatchObject({ multiaddr: central.multiaddr })
  expect((await node('recover')).json).toMatchObject({ epoch: 2, revocations_replayed: 1 })
  expect((await emit(join(files, 'orders.ndjson'))).json).toMatchObject({
    consent_outdated: 1,
    rejected: { consent_missing: 2 },
  })
  expect((await run('audit', 'verify', '--deep', '--accept-gap', 2)).code).toBe(0)
})
