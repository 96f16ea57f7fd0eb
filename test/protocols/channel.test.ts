import { describe, expect, it } from 'vitest'
import { idOf } from '../../protocols/canonical.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { expiresSoon, timeHalted, tookEffect } from '../../protocols/trust/channel.ts'
import { bundleId, founded, pointerAfter, SIGNERS, signedBy, T0 } from '../support/records.ts'

const [A, B, C] = ['A', 'B', 'C'].map(bundleId)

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
    expect(on(9)).toMatchObject({ status: 'active', accepted: [A], retired: [], pending: { length: 1 } })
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
    expect(timeHalted(state, T0, T0 + 4 * DAY)).toBe(2 * DAY)
    const overlapping = channel([A, 0], [null, 2], [A, 6], [null, 4], [A, 7])(10)
    expect(timeHalted(overlapping, T0, T0 + 10 * DAY)).toBe(5 * DAY)
  })

  it('does not call a version retired while a pointer back to it is pending', () => {
    const on = channel([A, 0], [B, 1, { grace_days: 0 }], [C, 10], [A, 20])
    expect(on(5)).toMatchObject({ accepted: [B], retired: [] })
    expect(channel([A, 0], [B, 1, { grace_days: 0 }], [C, 10])(5).retired).toEqual([A])
  })

  it('takes a version again when a later pointer names it', () => {
    expect(channel([A, 0], [B, 1], [A, 50])(99)).toMatchObject({ accepted: [A], retired: [B] })
  })

  it('keeps the grace of a version older than the one that a rollback returns to', () => {
    const on = channel([C, 0], [A, 1], [B, 2], [A, 3, { rollback: true }])
    expect(on(3)).toMatchObject({ accepted: [A, C], retired: [B] })
  })

  it('counts as having been in force every halt, but no pointer that was overruled while pending', () => {
    const inForce = (day, ...steps) => {
      const pointers = channel(...steps)(day).history.map(({ payload }) => payload)
      return tookEffect(pointers, T0 + day * DAY).map(({ current_contract }) => current_contract)
    }
    expect(inForce(20, [A, 0], [B, 10], [C, 5])).toEqual([C, A])
    expect(inForce(5, [A, 0], [B, 5], [C, 6])).toEqual([B, A])
    expect(inForce(5, [A, 0], [null, 6])).toEqual([null, A])
    expect(channel([A, 0], [B, 0])(0).accepted).toEqual([B, A])
  })

  it('warns three weeks before it expires, or a third of a short life, unless a successor comes in time', () => {
    const warns = (day, ...steps) => expiresSoon(channel(...steps)(day), T0 + day * DAY)
    expect([68, 69, 90].map((day) => warns(day, [A, 0]))).toEqual([false, true, false])
    expect([5, 6].map((day) => warns(day, [A, 0, { expires: instant(T0 + 9 * DAY) }]))).toEqual([false, true])
    expect([90, 91].map((start) => warns(80, [A, 0], [B, start], [C, 95]))).toEqual([false, true])
    expect(warns(80, [A, 0], [null, 1])).toBe(false)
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
