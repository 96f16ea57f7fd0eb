import { blake3 } from '#primitives'
import { toUtf8 } from '../../protocols/bytes.ts'
import { idOf } from '../../protocols/canonical.ts'
import { signingKey } from '../../protocols/crypto/keys.ts'
import { lastContract } from '../../protocols/records/pointer.ts'
import { sign } from '../../protocols/records/signed.ts'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import { Ledger } from '../../protocols/trust/ledger.ts'

export const T0 = Date.parse('2030-01-01T00:00:00Z')

export const seedOf = (name) => blake3(toUtf8(name))

const known = new Map()
/** The same key for the same name, everywhere. */
export function key(name) {
  if (!known.has(name)) known.set(name, signingKey(seedOf(name)))
  return known.get(name)
}

export const named = (...names) => names.map((name) => ({ name, key: key(name).publicKey }))

export const quorum = (threshold, ...names) => ({ threshold, keys: named(...names) })

export const signedBy = (payload, ...names) => sign(payload, ...names.map(key))

export const ANCHORS = ['anchor-1', 'anchor-2']
export const SIGNERS = ['signer-1', 'signer-2']

export function genesis(overrides = {}) {
  return {
    type: 'registry',
    version: 1,
    number: 1,
    previous_hash: null,
    issued_at: instant(T0),
    anchors: quorum(2, ...ANCHORS, 'anchor-3'),
    channels: { 'pulse/main': quorum(2, ...SIGNERS, 'signer-3') },
    central: {
      peer_keys: [key('central').publicKey],
      action_key: key('action').publicKey,
      sealing_key: `x25519:${'09'.padEnd(64, '0')}`,
      audit_key: key('audit').publicKey,
    },
    witnesses: quorum(0),
    services: [{ ...named('billing')[0], source: 'billing', acts_for_people: true }],
    ...overrides,
  }
}

export function registryAfter(previous, overrides = {}) {
  return {
    ...previous,
    network: previous.network ?? idOf(previous),
    number: previous.number + 1,
    previous_hash: idOf(previous),
    ...overrides,
  }
}

export const bundleId = (name) => idOf(name)

/** `contract` null makes a halt. */
export function pointerAfter(network, previous, contract, { at = T0, ...overrides } = {}) {
  return {
    type: 'pointer',
    version: 1,
    network,
    channel: previous?.channel ?? 'pulse/main',
    monotonic_seq: (previous?.monotonic_seq ?? 0) + 1,
    previous_hash: previous ? idOf(previous) : null,
    current_contract: contract,
    previous_contract: lastContract(previous),
    effective_from: instant(at),
    expires: contract && instant(at + 90 * DAY),
    halt: contract === null,
    rollback: false,
    reason: 'a test',
    ...overrides,
  }
}

export function rootAfter(network, previous, count = 0, { at = T0, ...overrides } = {}) {
  const from = previous?.range.to ?? 0
  return {
    type: 'audit_root',
    version: 1,
    network,
    epoch: (previous?.epoch ?? 0) + 1,
    previous_hash: previous ? idOf(previous) : null,
    range: { from, to: from + count },
    record_count: count,
    merkle_root: idOf(['root', from, count]),
    last_hash: idOf(['last', from + count]),
    contract_id: null,
    timestamp: instant(at),
    next_due: instant(at + HOUR),
    ...overrides,
  }
}

/** `length` payloads, each made from the one before. */
export function chainOf(length, next) {
  const line = []
  while (line.length < length) line.push(next(line.at(-1), line.length))
  return line
}

/** A ledger that holds a signed first registry. */
export function founded(overrides) {
  const first = genesis(overrides)
  const network = idOf(first)
  const ledger = new Ledger(network)
  ledger.admit(signedBy(first, ...ANCHORS))
  return { first, network, ledger }
}
