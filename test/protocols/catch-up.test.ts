import { describe, expect, it } from 'vitest'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { idOf } from '../../protocols/canonical.ts'
import { catchUp } from '../../protocols/exchanges/catch-up.ts'
import { acknowledge, hello } from '../../protocols/exchanges/negotiation.ts'
import { headsOf, recordsIn } from '../../protocols/exchanges/records.ts'
import { Ledger } from '../../protocols/trust/ledger.ts'
import {
  ANCHORS,
  bundleId,
  chainOf,
  founded,
  key,
  registryAfter,
  rootAfter,
  signedBy,
} from '../support/records.ts'

/** Pulls from one ledger into another, and returns how many requests that took. */
async function pull(ledger, from, { heads = headsOf(from), serve = (range) => recordsIn(from, range) } = {}) {
  let requests = 0
  const ask = async (_, range) => {
    expect(++requests).toBeLessThan(100)
    return serve(range)
  }
  const admit = async (records) => records.map((bytes) => ledger.admit(JSON.parse(fromUtf8(bytes))))
  await catchUp({ ledger, ask, admit }, heads)
  return requests
}

function withRoots(roots) {
  const { ledger } = founded()
  for (const root of roots) ledger.admit(signedBy(root, 'audit'))
  return ledger
}

describe('catching up', () => {
  const { network, first } = founded()
  const roots = chainOf(450, (previous) => rootAfter(network, previous, 1))

  it('pulls by the page, and nothing when there is no news', async () => {
    const [ahead, newcomer] = [withRoots(roots), new Ledger(network)]
    expect(await pull(newcomer, ahead)).toBe(4)
    expect(headsOf(newcomer)).toEqual(headsOf(ahead))
    expect(await pull(newcomer, ahead)).toBe(0)
  })

  it('brings history under a retired key, from the pin downwards', async () => {
    const ahead = withRoots(roots)
    const central = { ...first.central, audit_key: key('audit-2').publicKey }
    const audit_pin = { epoch: 450, id: idOf(roots[449]) }
    ahead.admit(signedBy(registryAfter(first, { central, audit_pin }), ...ANCHORS))
    ahead.admit(signedBy(rootAfter(network, roots[449]), 'audit-2'))

    const newcomer = new Ledger(network)
    await pull(newcomer, ahead)
    expect(newcomer.roots.lineTo(newcomer.roots.at(451)[0])).toHaveLength(451)
  })

  it('finds where two branches part, and both sides end with the evidence', async () => {
    const branch = chainOf(40, (previous = roots[9]) => rootAfter(network, previous, 2))
    const [left, right] = [withRoots(roots.slice(0, 60)), withRoots([...roots.slice(0, 10), ...branch])]
    await pull(left, right)
    await pull(right, left)
    expect(left.roots.forks[0]).toBe(11)
    expect(headsOf(right)).toEqual(headsOf(left))
  })

  it('ends quickly with a peer whose heads are a lie', async () => {
    const ledger = withRoots(roots.slice(0, 3))
    const heads = [
      { chain: 'audit', height: Number.MAX_SAFE_INTEGER, digest: idOf('x'), forks: [7, 2 ** 40] },
    ]
    const serve = () => recordsIn(ledger, { chain: 'audit', from: 1, to: 3 })
    expect(await pull(ledger, ledger, { heads, serve })).toBeLessThan(6)
  })
})

describe('negotiation', () => {
  const [A, B, C] = ['A', 'B', 'C'].map(bundleId)

  it("selects the newest common version by the receiver's pointers, whatever the sender's order", () => {
    const ack = acknowledge(
      hello(['pulse/eu', 'pulse/main'], () => [A, B]),
      (channel) => (channel === 'pulse/main' ? [C, B, A] : []),
    )
    expect(ack).toEqual({ selected: { channel: 'pulse/main', version: B }, fallback_offered: [A] })
  })

  it('selects nothing when nothing is in common', () => {
    expect(
      acknowledge(
        hello(['pulse/main'], () => [A]),
        () => [B],
      ).selected,
    ).toBeNull()
  })
})
