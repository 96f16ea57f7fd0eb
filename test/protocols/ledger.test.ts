import { describe, expect, it } from 'vitest'
import { idOf } from '../../protocols/canonical.ts'
import { parse } from '../../protocols/parse.ts'
import { AnyRecord } from '../../protocols/records/any.ts'
import { DAY } from '../../protocols/time.ts'
import { timeHalted } from '../../protocols/trust/channel.ts'
import { Ledger } from '../../protocols/trust/ledger.ts'
import {
  ANCHORS,
  bundleId,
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
    expect(ledger.conflicts()).toMatchObject([{ chain: 'registry', position: 2 }])

    ledger.pinRegistry(idOf(right))
    expect(ledger.registry).toEqual(third)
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

describe('a channel', () => {
  /** Steps are [contract, day, overrides]. Returns the channel's state on a given day. */
  function channel(...steps) {
    const { ledger, network } = founded()
    let previous
    for (const [contract, day, overrides] of steps) {
      previous = pointerAfter(network, previous, contract, { at: T0 + day * DAY, ...overrides })
      ledger.admit(signedBy(previous, ...SIGNERS))
    }
    return (day) => ledger.channel('pulse/main', T0 + day * DAY)
  }

  it('keeps the previous pointer in force until the next takes effect', () => {
    const on = channel([A, 0], [B, 10])
    expect(on(-1).status).toBe('pending')
    expect(on(9)).toMatchObject({ accepted: [A], retired: [] })
    expect(on(10).accepted).toEqual([B, A])
  })

  it('accepts a superseded version for 30 days, which a renewal does not extend', () => {
    const on = channel([A, 0], [B, 10], [B, 30])
    expect(on(39).accepted).toEqual([B, A])
    expect(on(40)).toMatchObject({ accepted: [B], retired: [A] })
  })

  it('lets a pointer lengthen the grace window, or close all older ones', () => {
    expect(channel([A, 0], [B, 1, { grace_days: 60 }], [C, 2])(50).accepted).toEqual([C, A])
    expect(channel([A, 0], [B, 1], [C, 2, { grace_days: 0 }])(2).accepted).toEqual([C])
  })

  it('refuses every version that a rollback passes over', () => {
    const on = channel([A, 0], [B, 1], [C, 2], [null, 3], [A, 4, { rollback: true }])
    expect(on(4)).toMatchObject({ accepted: [A], retired: [C, B] })
  })

  it('halts at once and for good, and cancels a pending pointer', () => {
    expect(channel([A, 0], [B, 10], [null, 5])(1)).toMatchObject({ status: 'halted', accepted: [] })
    expect(channel([A, 0], [B, 10], [null, 5])(9999).status).toBe('halted')
    expect(channel([A, 0], [B, 10], [null, 5], [A, 20])(21)).toMatchObject({ accepted: [A], retired: [B] })
  })

  it('goes on working past its expiry, and says so', () => {
    expect(channel([A, 0])(90)).toMatchObject({ status: 'expired', accepted: [A] })
  })

  it('knows how long it has been halted', () => {
    const state = channel([A, 0], [null, 2], [A, 5], [null, 8])(10)
    expect(timeHalted(state, T0 + 3 * DAY, T0 + 10 * DAY)).toBe(4 * DAY)
  })

  it('takes of two rivals a halt, else the lower id, until a higher pointer', () => {
    const { ledger, network } = founded()
    const rivals = [A, B].map((contract) => pointerAfter(network, undefined, contract))
    for (const each of rivals) ledger.admit(signedBy(each, ...SIGNERS))
    const state = () => ledger.channel('pulse/main', T0)
    expect(state()).toMatchObject({ contested: true, inForce: { id: rivals.map(idOf).sort()[0] } })
    ledger.admit(signedBy(pointerAfter(network, undefined, null), ...SIGNERS))
    expect(state().status).toBe('halted')
    ledger.admit(signedBy(pointerAfter(network, rivals[1], C), ...SIGNERS))
    expect(state()).toMatchObject({ contested: false, accepted: [C, B] })
  })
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
