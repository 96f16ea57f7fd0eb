import { describe, expect, it } from 'vitest'
import { idOf } from '../../protocols/canonical.ts'
import { checkEvidence, evidenceOf } from '../../protocols/trust/evidence.ts'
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
} from '../support/records.ts'
import { refusal } from '../support/refusal.ts'

const [A, B, C] = ['A', 'B', 'C'].map(bundleId)
const written = (ledger) => JSON.parse(JSON.stringify(evidenceOf(ledger, ledger.conflicts())))

describe('evidence of a conflict', () => {
  it('shows anyone with the network id who signed twice, and leaves out a retired signer', () => {
    const { ledger, network, first } = founded({
      channels: { 'pulse/main': quorum(2, ...SIGNERS, 'signer-3', 'signer-4') },
    })
    const [left, right] = [A, B].map((contract) => pointerAfter(network, undefined, contract))
    ledger.admit(signedBy(left, 'signer-1', 'signer-2', 'signer-4'))
    ledger.admit(signedBy(right, 'signer-2', 'signer-3', 'signer-4'))
    const channels = { 'pulse/main': quorum(2, ...SIGNERS, 'signer-3') }
    const second = registryAfter(first)
    for (const each of [second, registryAfter(second, { channels })]) ledger.admit(signedBy(each, ...ANCHORS))
    expect(checkEvidence(written(ledger), network)).toEqual([
      {
        chain: 'pulse/main',
        position: 1,
        ids: [left, right].map(idOf).sort(),
        signed_twice: [key('signer-2').publicKey],
        as_of_registry: 3,
      },
    ])
  })

  it("covers the anchors, also once the operator has chosen, and a root's witnesses", () => {
    const { ledger, network, first } = founded({ witnesses: quorum(1, 'witness') })
    const rivals = ['left', 'right'].map((note) => registryAfter(first, { note }))
    for (const each of rivals) ledger.admit(signedBy(each, ...ANCHORS))
    ledger.pinRegistry(idOf(rivals[0]))
    for (const count of [1, 2])
      ledger.admit(signedBy(rootAfter(network, undefined, count), 'audit', 'witness'))
    expect(checkEvidence(written(ledger), network)).toMatchObject([
      { chain: 'registry', position: 2, as_of_registry: 1, signed_twice: { length: 2 } },
      { chain: 'audit', position: 1, as_of_registry: 2, signed_twice: { length: 2 } },
    ])
  })

  it('holds together when both branches of a fork have forked again', () => {
    const { ledger, network, first } = founded()
    const forking = (previous) => ['left', 'right'].map((note) => registryAfter(previous, { note }))
    for (const each of [...forking(first), ...forking(first).flatMap(forking)])
      ledger.admit(signedBy(each, ...ANCHORS))
    expect(checkEvidence(written(ledger), network)[1]).toMatchObject({ position: 3, ids: { length: 2 } })
  })
})

describe('made-up evidence', () => {
  const first = genesis()
  const network = idOf(first)
  const [left, right] = [A, B].map((contract) => pointerAfter(network, undefined, contract))
  const second = registryAfter(first)
  const bySigners = (...payloads) => payloads.map((payload) => signedBy(payload, ...SIGNERS))
  const byAnchors = (...payloads) => payloads.map((payload) => signedBy(payload, ...ANCHORS))
  const checking =
    (conflict, id = network) =>
    () => {
      const conflicts = [{ registries: byAnchors(first), records: bySigners(left, right), ...conflict }]
      return checkEvidence({ type: 'conflict_evidence', version: 1, network, conflicts }, id)
    }
  const against = (record) => ({ records: [...bySigners(left), record] })

  it.each([
    ['one record twice', { records: bySigners(left, left) }, 'do not contradict'],
    ['a record and its successor', { records: bySigners(left, pointerAfter(network, left, B)) }, 'do not'],
    ['a record that lacks a signature', against(signedBy(right, 'signer-1')), 'has 1 of the 2'],
    ["a stranger's signature", against(signedBy(right, ...SIGNERS, 'mallory')), "a stranger's"],
    ["another network's record", { records: bySigners(left, { ...right, network: C }) }, 'does not follow'],
    [
      'registries of another line',
      { records: byAnchors(second, { ...second, previous_hash: C }) },
      'not follow',
    ],
    ['a line that is not signed', { registries: [signedBy(first, 'anchor-1')] }, 'registry 1 has 1 of'],
    ['a line with a repeat', { registries: byAnchors(first, first) }, 'registry 2 is missing'],
    ['a line that a stranger signed', { registries: [signedBy(first, ...ANCHORS, 'mallory')] }, 'stranger'],
  ])('is refused if it shows %s', (_, conflict, problem) => {
    expect(checking(conflict)).toThrow(refusal('invalid', problem))
  })

  it('is refused if it shows one record alone, or is of another network', () => {
    expect(checking({})()).toHaveLength(1)
    expect(checking({ records: bySigners(left) })).toThrow('the evidence: conflicts[0].records')
    expect(checking({}, C)).toThrow('not from the network')
  })
})
