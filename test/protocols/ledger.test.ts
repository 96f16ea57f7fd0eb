import { describe, expect, it } from 'vitest'
import { idOf } from '../../protocols/canonical.ts'
import { parse } from '../../protocols/parse.ts'
import { AnyRecord } from '../../protocols/records/any.ts'
import { isWitnessed } from '../../protocols/trust/authority.ts'
import { Ledger } from '../../protocols/trust/ledger.ts'
import {
  ANCHORS,
  bundleId,
  chainOf,
  founded,
  genesis,
  key,
  pointerAfter,
  quorum,
  registryAfter,
  rootAfter,
  SIGNERS,
  signedBy,
  T0,
} from '../support/records.ts'

const [A, B, C] = ['A', 'B', 'C'].map(bundleId)
const verdict = (admission) => admission.code ?? admission.status

describe('a registry', () => {
  it('is the first only if its id is the network id and its anchors signed it', () => {
    const ledger = new Ledger(idOf(genesis()))
    expect(verdict(ledger.admit(signedBy(genesis({ note: 'mine' }), ...ANCHORS)))).toBe('foreign')
    expect(verdict(ledger.admit(signedBy(genesis(), 'anchor-1')))).toBe('unauthorised')
    expect(verdict(ledger.admit(signedBy(genesis(), ...ANCHORS)))).toBe('stored')
  })

  it('needs the threshold of both the old anchors and its own', () => {
    const { ledger, first } = founded()
    const second = registryAfter(first, { anchors: quorum(1, 'newcomer') })
    expect(verdict(ledger.admit(signedBy(second, 'newcomer')))).toBe('unauthorised')
    expect(verdict(ledger.admit(signedBy(second, ...ANCHORS)))).toBe('unauthorised')
    expect(verdict(ledger.admit(signedBy(second, ...ANCHORS, 'newcomer')))).toBe('stored')
    expect(ledger.registry.number).toBe(2)
  })

  it('cannot skip a number or stand on nothing', () => {
    const { ledger, first } = founded()
    const usurper = registryAfter(first, { anchors: quorum(1, 'mallory'), previous_hash: idOf('unknown') })
    expect(verdict(ledger.admit(signedBy(usurper, 'mallory')))).toBe('unlinked')
    expect(verdict(ledger.admit(signedBy(registryAfter(first, { number: 3 }), ...ANCHORS)))).toBe('unlinked')
  })

  it('with a rival freezes authority before both, until the operator pins one', () => {
    const { ledger, first } = founded()
    const [left, right] = ['left', 'right'].map((note) => registryAfter(first, { note }))
    const third = registryAfter(right)
    for (const each of [left, right, third]) ledger.admit(signedBy(each, ...ANCHORS))
    expect(ledger.registry.number).toBe(1)
    expect(ledger.conflicts()).toMatchObject([{ chain: 'registry', position: 2, isOpen: true }])

    ledger.pinRegistry(idOf(right))
    expect(ledger.registry).toEqual(third)
    expect(ledger.isFrozen).toBe(false)
    ledger.pinRegistry(idOf(left))
    expect(ledger.registry).toEqual(left)

    for (const note of ['up', 'down']) ledger.admit(signedBy(registryAfter(left, { note }), ...ANCHORS))
    expect(ledger.conflicts()).toMatchObject([
      { position: 2, isOpen: false },
      { position: 3, isOpen: true, records: { length: 2 } },
    ])
  })

  it('must be held before anything else counts', () => {
    const network = idOf(genesis())
    const ledger = new Ledger(network)
    expect(verdict(ledger.admit(signedBy(rootAfter(network, undefined), 'audit')))).toBe('unauthorised')
    expect(ledger.chainNames).toEqual(['registry', 'audit'])
    expect(ledger.channel('pulse/main', T0)).toMatchObject({ status: 'empty', accepted: [] })
  })

  it('voids the pointers of a channel that it drops, until a later one names it again', () => {
    const { ledger, network, first } = founded()
    const pointer = signedBy(pointerAfter(network, undefined, A), ...SIGNERS)
    ledger.admit(pointer)
    const second = registryAfter(first, { channels: {} })
    ledger.admit(signedBy(second, ...ANCHORS))
    expect(ledger.channel('pulse/main', T0).status).toBe('empty')
    expect(ledger.chain('pulse/main').get(idOf(pointer.payload))).toBeUndefined()
    expect(verdict(ledger.admit(pointer))).toBe('unauthorised')
    ledger.admit(signedBy(registryAfter(second, { channels: first.channels }), ...ANCHORS))
    expect(ledger.channel('pulse/main', T0).accepted).toEqual([A])
  })
})

describe('a pointer', () => {
  it('moves nothing with one signature, the same twice, or those of strangers (invariant: signed updates only)', () => {
    const { ledger, network } = founded()
    const pointer = pointerAfter(network, undefined, A)
    for (const names of [['signer-1'], ['signer-1', 'signer-1'], ['signer-1', 'mallory'], ANCHORS]) {
      expect(verdict(ledger.admit(signedBy(pointer, ...names))), `${names}`).toBe('unauthorised')
    }
    expect(ledger.channel('pulse/main', T0).status).toBe('empty')
    expect(verdict(ledger.admit(signedBy(pointer, ...SIGNERS)))).toBe('stored')
  })

  it('counts a key that is listed under two names once', () => {
    const twice = quorum(2, 'signer-1', 'signer-2')
    twice.keys.push({ name: 'an alias', key: key('signer-1').publicKey })
    const { ledger, network } = founded({ channels: { 'pulse/main': twice } })
    const signed = signedBy(pointerAfter(network, undefined, A), 'signer-1', 'signer-1')
    expect(ledger.admit(signed).message).toContain('has 1 of the 2 signatures')
  })

  it('cannot bring its own threshold, or a newer format', () => {
    const pointer = pointerAfter(founded().network, undefined, A)
    const read = (extra) => () => parse(AnyRecord, signedBy({ ...pointer, ...extra }, 'signer-1'), 'it')
    expect(read({ threshold: 1 })).toThrow('threshold')
    expect(read({ version: 2 })).toThrow('newer than this release')
  })

  it('is not moved by signatures made for another payload, channel or network', () => {
    const { ledger, network } = founded()
    const { signatures } = signedBy(pointerAfter(network, undefined, A), ...SIGNERS)
    expect(verdict(ledger.admit({ payload: pointerAfter(network, undefined, B), signatures }))).toBe(
      'unauthorised',
    )
    const elsewhere = pointerAfter(network, undefined, A, { channel: 'pulse/beta' })
    expect(verdict(ledger.admit(signedBy(elsewhere, ...SIGNERS)))).toBe('unauthorised')
    expect(verdict(ledger.admit(signedBy(pointerAfter(idOf('other'), undefined, A), ...SIGNERS)))).toBe(
      'foreign',
    )
  })

  it('must go up by one, and name what it replaces', () => {
    const { ledger, network } = founded()
    const first = pointerAfter(network, undefined, A)
    ledger.admit(signedBy(first, ...SIGNERS))
    const next = (overrides) =>
      verdict(ledger.admit(signedBy(pointerAfter(network, first, B, overrides), ...SIGNERS)))
    expect(next({ monotonic_seq: 3 })).toBe('unlinked')
    expect(next({ previous_contract: C })).toBe('malformed')
    expect(next({})).toBe('stored')
  })

  it('gains valid signatures from later copies, and loses none to a bad one', () => {
    const { ledger, network } = founded()
    const pointer = pointerAfter(network, undefined, A)
    ledger.admit(signedBy(pointer, ...SIGNERS))
    const forged = { signer: key('signer-3').publicKey, sig: `ed25519:${'0'.repeat(128)}` }
    expect(verdict(ledger.admit({ payload: pointer, signatures: [forged] }))).toBe('known')
    expect(ledger.admit(signedBy(pointer, 'signer-3')).record.signatures).toHaveLength(3)
  })

  it('may halt with the lower threshold, and resumes only with the full one', () => {
    const { ledger, network } = founded({
      channels: { 'pulse/main': { ...quorum(2, ...SIGNERS), halt_threshold: 1 } },
    })
    const halt = pointerAfter(network, undefined, null)
    expect(verdict(ledger.admit(signedBy(halt, 'signer-1')))).toBe('stored')
    expect(verdict(ledger.admit(signedBy(pointerAfter(network, halt, A), 'signer-1')))).toBe('unauthorised')
  })
})

it('a root is witnessed once as many as the registry asks for have signed, and a witness signs nothing else', () => {
  const { ledger, network } = founded({ witnesses: quorum(2, 'witness-1', 'witness-2') })
  const isWitnessedAfter = (signer) =>
    isWitnessed(ledger.admit(signedBy(rootAfter(network, undefined), signer)).record, ledger.registry)
  expect(['audit', 'witness-1', 'mallory', 'witness-2'].map(isWitnessedAfter)).toEqual([
    false,
    false,
    false,
    true,
  ])
  const pointer = signedBy(pointerAfter(network, undefined, A), ...SIGNERS, 'witness-1')
  expect(ledger.admit(pointer).record.signatures).toHaveLength(2)
})

describe('retiring keys', () => {
  it('keeps the pinned pointer and its ancestors, and voids what came after', () => {
    const { ledger, network, first } = founded()
    const one = pointerAfter(network, undefined, A)
    const two = pointerAfter(network, one, B)
    const rogue = pointerAfter(network, two, C)
    for (const each of [one, two, rogue]) ledger.admit(signedBy(each, ...SIGNERS))

    const pin = { monotonic_seq: 2, id: idOf(two) }
    const channels = { 'pulse/main': { ...quorum(2, 'signer-3', 'signer-4'), pin } }
    ledger.admit(signedBy(registryAfter(first, { channels }), ...ANCHORS))
    expect(ledger.channel('pulse/main', T0).accepted).toEqual([B, A])
    expect(verdict(ledger.admit(signedBy(pointerAfter(network, one, C), ...SIGNERS)))).toBe('void')
    expect(verdict(ledger.admit(signedBy(rogue, 'signer-3', 'signer-4')))).toBe('stored')
    expect(ledger.chain('pulse/main').at(3)).toMatchObject([{ signatures: { length: 4 } }])
  })

  it('ignores a root that a retired audit key signs, for an old epoch or a new one', () => {
    const { ledger, network, first } = founded()
    const root = rootAfter(network, undefined, 5)
    ledger.admit(signedBy(root, 'audit'))
    const central = { ...first.central, audit_key: key('audit-2').publicKey }
    ledger.admit(
      signedBy(registryAfter(first, { central, audit_pin: { epoch: 1, id: idOf(root) } }), ...ANCHORS),
    )

    expect(verdict(ledger.admit(signedBy(rootAfter(network, undefined, 6), 'audit')))).toBe('void')
    expect(verdict(ledger.admit(signedBy(rootAfter(network, root), 'audit')))).toBe('unauthorised')
    expect(verdict(ledger.admit(signedBy(rootAfter(network, root), 'audit-2')))).toBe('stored')
    expect(ledger.conflicts()).toEqual([])
  })
})

describe('pinned history', () => {
  /** A newcomer's ledger. Three roots were signed with a key that the second registry retires. */
  function rotated() {
    const { ledger, network, first } = founded()
    const roots = chainOf(4, (previous) => rootAfter(network, previous, 1))
    const central = { ...first.central, audit_key: key('audit-2').publicKey }
    const second = registryAfter(first, { central, audit_pin: { epoch: 3, id: idOf(roots[2]) } })
    ledger.admit(signedBy(second, ...ANCHORS))
    return { ledger, roots: roots.map((root, index) => signedBy(root, index < 3 ? 'audit' : 'audit-2')) }
  }

  it('is learnt from the pin downwards, and says how much is still missing', () => {
    const { ledger, roots } = rotated()
    expect(ledger.admit(roots[1])).toMatchObject({
      code: 'unlinked',
      message: 'the root of epoch 2 is not yet linked to the pinned record',
    })
    const gaps = [2, 3, 1, 0].map((index) => {
      const before = ledger.roots.pinnedGap
      ledger.admit(roots[index])
      return before
    })
    expect([...gaps, ledger.roots.pinnedGap]).toEqual([3, 2, 2, 1, 0])
    expect(ledger.roots.height).toBe(4)
  })

  it('still needs the signature of a key that once had the authority', () => {
    const { ledger, roots } = rotated()
    expect(ledger.admit(signedBy(roots[2].payload, 'mallory')).message).toBe(
      "the root of epoch 3 has 0 of the 1 signatures that it needs from central's audit key",
    )
  })

  it('comes back after a restart in whatever order it is read', () => {
    for (const order of [
      [0, 1, 3, 2],
      [3, 2, 0, 1],
    ]) {
      const { ledger, roots } = rotated()
      for (const index of order) ledger.restore(roots[index])
      expect(ledger.roots.lineTo(ledger.roots.at(4)[0])).toMatchObject(roots)
    }
  })
})

describe('a ledger', () => {
  it('says of a record that it refuses which one it is, and why', () => {
    const { ledger, network, first } = founded()
    const pointer = (overrides) => pointerAfter(network, undefined, A, overrides)
    const why = (payload, ...names) => ledger.admit(signedBy(payload, ...names)).message
    expect([
      why(registryAfter(first), 'anchor-1'),
      why(pointer(), 'signer-1'),
      why(pointer({ network: B }), ...SIGNERS),
      why(pointer({ channel: 'pulse/beta' }), ...SIGNERS),
      why(pointer({ previous_hash: B }), ...SIGNERS),
      why(pointer({ previous_contract: B }), ...SIGNERS),
    ]).toEqual([
      'registry 2 has 1 of the 2 signatures that it needs from the anchors of registry 1',
      'pointer 1 of pulse/main has 1 of the 2 signatures that it needs from the signers of pulse/main',
      'pointer 1 of pulse/main belongs to another network',
      'pointer 1 of pulse/beta is on a channel that no registry names',
      'pointer 1 of pulse/main does not follow a valid number 0',
      'pointer 1 of pulse/main misstates the contract that it replaces',
    ])
  })

  it("takes back after a restart what a later registry may revive, but nothing of another network's", () => {
    const { ledger, network, first } = founded()
    const pointer = pointerAfter(network, undefined, A, { channel: 'pulse/beta' })
    ledger.restore(signedBy(pointer, ...SIGNERS))
    expect(ledger.chain('pulse/beta').held(idOf(pointer)).payload).toEqual(pointer)
    ledger.restore(signedBy(pointerAfter(B, undefined, A), ...SIGNERS))
    expect(ledger.channel('pulse/main', T0).status).toBe('empty')

    const restarted = new Ledger(network)
    restarted.restore(signedBy(first, ...ANCHORS))
    expect(restarted.registry).toEqual(first)
  })

  it('lists rival branches where they part, as open until a higher pointer, or for roots until a pin', () => {
    const { ledger, network, first } = founded()
    const open = () => ledger.conflicts().map(({ chain, position, isOpen }) => [chain, position, isOpen])
    const [left, right] = [A, B].map((id) => chainOf(3, (previous) => pointerAfter(network, previous, id)))
    for (const each of [left[0], left[1], right[0], right[1]]) ledger.admit(signedBy(each, ...SIGNERS))
    expect(open()).toEqual([['pulse/main', 1, true]])
    ledger.admit(signedBy(left[2], ...SIGNERS))
    expect(open()).toEqual([['pulse/main', 1, false]])

    const roots = chainOf(3, (previous) => rootAfter(network, previous))
    const rivals = [roots[0], undefined].map((previous) => rootAfter(network, previous, 7))
    for (const each of [...roots, ...rivals]) ledger.admit(signedBy(each, 'audit'))
    expect(open().slice(1)).toEqual([
      ['audit', 1, true],
      ['audit', 2, true],
    ])
    ledger.admit(signedBy(registryAfter(first, { audit_pin: { epoch: 2, id: idOf(roots[1]) } }), ...ANCHORS))
    expect(ledger.roots.forks).toEqual([])
  })
})
