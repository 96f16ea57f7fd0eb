import { readFileSync, writeFileSync } from 'node:fs'
import { describe, expect, it } from 'vitest'
import { idOf } from '../../protocols/canonical.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { shopBundle, shopFiles } from '../support/bundles.ts'
import { command, desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import {
  ANCHORS,
  key,
  pointerAfter,
  registryAfter,
  rootAfter,
  SIGNERS,
  signedBy,
} from '../support/records.ts'
import { scratch } from '../support/scratch.ts'
import { withEachValueChanged } from '../support/tampering.ts'

const edit = (priority) => (shop) => Object.assign(shop.rules[0], { priority })
const [A, B, C] = [1, 2, 3].map((priority) => ({
  ...shopBundle(edit(priority)),
  dir: scratch(shopFiles(edit(priority))),
}))

async function live() {
  const federation = await Federation.found({ isLive: true })
  const node = await federation.edge('a', { founds: true })
  const pointer = await federation.publish(node, A)
  return {
    federation,
    node,
    pointer,
    accepted: () => node.peer.accepted('pulse/main'),
    ...desk(federation, node),
  }
}

describe('a channel, from the command line', () => {
  it('is renewed, halted, resumed and rolled back, and its log tells it all', async () => {
    const { run, enact, accepted } = await live()
    await enact(`channel propose pulse/main --bundle ${B.dir}`, SIGNERS, 'old.json')
    expect((await enact('channel renew pulse/main --expires-in 30d', SIGNERS)).review).toContain(
      'same as before',
    )
    expect((await enact('channel halt pulse/main --reason leak', SIGNERS)).review).toContain(
      'HALTS the channel',
    )
    expect((await run('channel show pulse/main')).json).toMatchObject({
      status: 'halted',
      halt: true,
      reason: 'leak',
    })

    expect(await run('publish @old.json')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('overtaken'),
    })
    for (const line of ['renew pulse/main', `propose pulse/main --bundle ${C.dir}`]) {
      expect((await enact(`channel ${line}`, SIGNERS)).stderr).toContain('is halted')
    }
    expect(accepted()).toEqual([])
    expect((await enact('channel resume pulse/main', SIGNERS)).review).toContain('ENDS THE HALT')
    expect(accepted()).toEqual([B.id, A.id])
    expect((await enact('channel rollback pulse/main --to 0 --reason slip', SIGNERS)).code).toBe(1)
    expect((await enact('channel rollback pulse/main --reason misfire', SIGNERS)).review).toContain(
      'ROLLS BACK',
    )
    expect(accepted()).toEqual([A.id])
    expect((await enact('channel rollback pulse/main --reason again', SIGNERS)).code).toBe(1)

    const { lines } = await run('channel log pulse/main')
    expect(lines.map(({ current_contract }) => current_contract)).toEqual([
      A.id,
      B.id,
      B.id,
      null,
      B.id,
      A.id,
    ])
    expect(lines.at(-1)).toMatchObject({
      status: 'active',
      rollback: true,
      signers: expect.arrayContaining(SIGNERS),
    })
  })

  it('waits for effective_from, and a halt cancels the pending bundle for good', async () => {
    const { run, enact, accepted } = await live()
    await enact(
      `channel propose pulse/main --bundle ${B.dir} --effective-from ${instant(Date.now() + DAY)}`,
      SIGNERS,
    )
    expect((await run('channel show pulse/main')).json).toMatchObject({
      monotonic_seq: 1,
      pending: [{ monotonic_seq: 2 }],
    })
    await enact('channel halt pulse/main --reason doubt', SIGNERS)
    await enact('channel resume pulse/main', SIGNERS)
    expect(accepted()).toEqual([A.id])
  })

  it('tells signers when a pointer brings a pending bundle forward', async () => {
    const { enact } = await live()
    await enact(
      `channel propose pulse/main --bundle ${B.dir} --effective-from ${instant(Date.now() + DAY)}`,
      SIGNERS,
    )
    const { review } = await enact(`channel propose pulse/main --bundle ${B.dir}`, SIGNERS)
    expect(review).toContain('overrules pointer 2, which would take effect only at')
  })

  it('rolls back from the bundle that was in force at the halt, and compares with that one', async () => {
    const { enact, run, sign, accepted } = await live()
    await enact(`channel propose pulse/main --bundle ${B.dir}`, SIGNERS)
    const tomorrow = `--effective-from ${instant(Date.now() + DAY)}`
    await enact(`channel propose pulse/main --bundle ${C.dir} ${tomorrow}`, SIGNERS)
    await enact('channel halt pulse/main --reason leak', SIGNERS)
    await run(`channel resume pulse/main --bundle ${C.dir} --out @unused.json`)
    expect((await sign('unused.json', ['signer-1'])).stderr).toMatch(/- +priority: 2\n.*\+ +priority: 3/s)

    await enact(`channel resume pulse/main ${tomorrow}`, SIGNERS)
    expect((await enact(`channel propose pulse/main --bundle ${C.dir}`, SIGNERS)).stderr).toContain(
      'is halted',
    )
    expect((await enact('channel rollback pulse/main --reason leak', SIGNERS)).review).toContain(
      'ENDS THE HALT',
    )
    expect(accepted()).toEqual([A.id])
  })

  it('is not dated back past the pointer in force, nor resumed from the losing side of a conflict', async () => {
    const { federation, node, pointer, run, sign } = await live()
    const yesterday = `--effective-from ${instant(Date.now() - DAY)}`
    expect((await run(`channel renew pulse/main ${yesterday} --out @early.json`)).stderr).toContain(
      'may not begin earlier',
    )

    await federation.publish(node, A)
    await run('channel renew pulse/main --out @renewal.json')
    await sign('renewal.json', SIGNERS)
    await federation.hand(
      node,
      signedBy(pointerAfter(federation.network, pointer, null, { at: Date.now() }), ...SIGNERS),
    )
    expect(await run('publish @renewal.json')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('a halt'),
    })
  })

  it('says "expired" and exits 3 once nobody renews it', async () => {
    const { federation, node, run } = await live()
    await federation.publish(node, A, { at: Date.now() - 91 * DAY })
    const shown = await run('channel show pulse/main')
    expect(shown).toMatchObject({
      code: 3,
      json: { status: 'expired' },
      stderr: expect.stringContaining('expired'),
    })
  })

  it('has its own signers, and takes a bundle from another by promotion', async () => {
    const { enact, keyFile, run, accepted } = await live()
    await enact(`registry propose --channel pulse/beta --add-signer ${await keyFile('tester')}`, ANCHORS)
    expect((await enact(`channel propose pulse/beta --bundle ${C.dir}`, SIGNERS)).code).toBe(1)
    expect((await enact(`channel propose pulse/beta --bundle ${C.dir}`, ['tester'])).code).toBe(0)
    expect((await enact('channel promote pulse/main --from pulse/beta', ['tester'])).code).toBe(1)
    expect((await enact('channel promote pulse/main --from pulse/beta', SIGNERS)).review).toContain(
      'Changes rule R1',
    )
    expect(accepted()[0]).toBe(C.id)
    expect((await run('channel show pulse/nowhere')).stderr).toContain('it has pulse/main, pulse/beta')
  })
})

describe('the registry, from the command line', () => {
  it('replaces a signer and an anchor, in plain words, and history stays valid', async () => {
    const { federation, node, enact, keyFile, accepted } = await live()
    const changes = `--remove-signer signer-1 --add-signer ${await keyFile('gina')} --remove-anchor anchor-1 --add-anchor ${await keyFile('hal')}`
    expect((await enact(`registry propose ${changes}`, ANCHORS)).stderr).toContain(
      '1 of the 2 signatures that it needs from the anchors of registry 2',
    )
    const { code, review } = await enact(`registry propose ${changes}`, [...ANCHORS, 'hal'])
    expect(code).toBe(0)
    expect(review).toMatch(/- "signer-1" \(.*\) signs for pulse\/main/)
    expect(review).toContain('+ the history of pulse/main is fixed up to pointer 1')
    expect(review).toMatch(/\[x\] "anchor-2".*\n.*\[ \] "anchor-3"/)

    expect(accepted()).toEqual([A.id])
    expect((await federation.edgeBeside('newcomer', node)).sequence()).toBe(1)
    expect((await enact('channel renew pulse/main', ['signer-2', 'gina'])).code).toBe(0)
  })

  it('refuses a slip that would leave a key in place, lock everyone out or change nothing', async () => {
    const { run } = await live()
    const error = async (flags) => (await run(`registry propose ${flags} --out @registry.json`)).stderr
    expect(await error('--remove-signer signer-9')).toContain('no signer is called signer-9')
    expect(await error('--remove-anchor anchor-1 --remove-anchor anchor-2')).toContain('threshold is higher')
    expect(await error('--threshold 2')).toContain('would change nothing')
    expect(await error('--channel pulse/mian --threshold 3')).toContain('no channel pulse/mian')
  })

  it('does not lift a halt that was published while the anchors were signing', async () => {
    const { federation, node, run, sign } = await live()
    await run('registry propose --remove-signer signer-1 --out @registry.json')
    await sign('registry.json', ANCHORS)
    await federation.publish(node, null)
    const refused = await run('publish @registry.json')
    expect(refused).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('void pointer 2 of pulse/main, a halt'),
    })
  })

  it("is disowned by a rival when the anchors' keys were stolen", async () => {
    const { federation, node, run, enact, keyFile } = await live()
    await federation.amend(node, { note: "the thief's" })
    const disown = `registry propose --after 1 --add-anchor ${await keyFile('hal')}`
    expect((await enact(disown, ANCHORS)).stderr).toContain('overtaken')
    expect((await run('publish @proposal.json --rival')).code).toBe(0)
    expect([node.ledger.isFrozen, (await run('channel show pulse/main')).code]).toEqual([true, 3])
  })

  it('voids what stolen keys published, when the anchors mean to', async () => {
    const { federation, node, run, enact, accepted } = await live()
    await federation.publish(node, B)
    await enact('registry propose --remove-signer signer-1 --pin-pointer 1', ANCHORS)
    expect((await run('publish @proposal.json --allow-void')).code).toBe(0)
    expect(accepted()).toEqual([A.id])
  })
})

describe('conflicts', () => {
  async function split(rivalsOf) {
    const { federation, node, pointer } = await live()
    const other = await federation.edgeBeside('b', node)
    await other.stop()
    const [ours, theirs] = rivalsOf(federation, pointer)
    await federation.hand(node, ours, B)
    const apart = await federation.edge('c', { founds: true })
    await federation.hand(apart, signedBy(pointer, ...SIGNERS), A)
    await federation.hand(apart, theirs, C)
    const bridge = await federation.edge('b', { peers: [node, apart] })
    const nodes = [node, apart, bridge]
    await expect.poll(() => nodes.map((each) => each.status().conflicts.length)).toEqual([1, 1, 1])
    return {
      federation,
      nodes,
      ids: [ours, theirs].map(({ payload }) => idOf(payload)).sort(),
      ...desk(federation, node),
    }
  }
  const RIVALS = {
    pointer: ({ network }, last) =>
      [B, C].map(({ id }) => signedBy(pointerAfter(network, last, id, { at: Date.now() }), ...SIGNERS)),
    registry: ({ first }) =>
      ['left', 'right'].map((note) => signedBy(registryAfter(first, { note }), ...ANCHORS)),
    audit_root: ({ network }) =>
      [1, 2].map((count) => signedBy(rootAfter(network, undefined, count, { at: Date.now() }), 'audit')),
  }

  it.for(Object.keys(RIVALS))(
    'of two %s records spread, degrade every node, and check offline',
    async (type) => {
      const { federation, nodes, ids, run, path } = await split(RIVALS[type])
      for (const node of nodes) {
        expect(node.status()).toMatchObject({ health: 'DEGRADED', conflicts: [{ ids, open: true }] })
        expect(node.problems()).toContain(`${type}_conflict`)
      }
      expect(new Set(nodes.map((node) => node.status().channels['pulse/main'].current_contract)).size).toBe(1)
      expect(await run('conflict list')).toMatchObject({ code: 1, lines: [{ ids }] })

      await run('conflict export --out @evidence.json')
      const check = () => command(['audit', 'check', path('evidence.json'), '--network', federation.network])
      expect(await check()).toMatchObject({
        code: 0,
        json: { ids, signed_twice: { length: type === 'audit_root' ? 1 : 2 } },
      })
      const evidence = JSON.parse(readFileSync(path('evidence.json'), 'utf8'))
      const twice = structuredClone(evidence)
      twice.conflicts[0].records.fill(twice.conflicts[0].records[0])
      for (const [copy, place] of [...withEachValueChanged(evidence), [twice, 'one record twice']]) {
        writeFileSync(path('evidence.json'), JSON.stringify(copy))
        expect((await check()).code, place).toBe(1)
      }
    },
  )

  it('of pointers end with a higher one, and stay on record', async () => {
    const { nodes, enact } = await split(RIVALS.pointer)
    await enact(`channel propose pulse/main --bundle ${A.dir}`, SIGNERS)
    await expect.poll(() => nodes[1].status()).toMatchObject({ health: 'LIVE', conflicts: [{ open: false }] })
  })

  it("of registries freeze authority until the operator's pin, which outlives a restart", async () => {
    const { federation, nodes, ids, run, enact } = await split(RIVALS.registry)
    expect(await run('registry show')).toMatchObject({ code: 1, json: { number: 1, frozen: true } })
    expect((await run(`registry pin ${idOf('unknown')} --url ${nodes[0].adminUrl}`)).code).toBe(1)
    expect((await run(`registry pin ${ids[1]} --url ${nodes[0].adminUrl}`)).json).toMatchObject({
      registry: 2,
      frozen: false,
    })
    expect((await run(`registry show --pin-registry ${ids[1]}`)).json.id).toBe(ids[1])
    expect(
      (await enact(`registry propose --remove-service ${key('billing').publicKey}`, ANCHORS)).stderr,
    ).toContain('frozen')

    await nodes[0].stop()
    expect((await federation.edge('a')).status()).toMatchObject({ health: 'LIVE', registry: 2 })
    expect(nodes[1].status().registry).toBe(1)
  })
})

it("a key's passphrase can be changed, and the old one stops working", async () => {
  const file = `${scratch()}/alice.key`
  const { public_key } = (await command(['key', 'new', file], { PULSE_PASSPHRASE: 'old' })).json
  const change = (from) =>
    command(['key', 'passphrase', file], { PULSE_PASSPHRASE: from, PULSE_NEW_PASSPHRASE: 'new' })
  expect((await change('old')).json).toMatchObject({ public_key, encrypted: true })
  expect((await change('old')).code).toBe(1)
  expect((await change('new')).code).toBe(0)
})
