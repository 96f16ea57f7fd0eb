import { describe, expect, it } from 'vitest'
import { callerListOf, operationsIn } from '../../../central/people/identity/protocol.ts'
import { DAY } from '../../../protocols/time.ts'
import { seedOf, T0 } from '../../support/records.ts'
import { mapping, STRANGER } from './mapping.ts'

async function withAnn() {
  const made = await mapping()
  const ann = await made.enrol('ann')
  const set = async (
    value,
    changed_at,
    { name = 'first_name', purpose = 'mail', subject = ann.subject } = {},
  ) => (await made.ingest.setProfiles([{ subject, name, purpose, value, changed_at }]))[0]
  const values = async (names = ['first_name', 'city'], { subject } = ann) => {
    const [profile] = await made.dispatch.profilesOf([{ subject, names }])
    return Object.values(profile).map(({ value }) => value)
  }
  return { ...made, ann, set, values }
}

describe('a profile value', () => {
  it('is replaced only by a later one, and an old removal sent again takes nothing', async () => {
    const { set, values, rows } = await withAnn()
    const steps = [
      ['Undated', undefined, 'applied'],
      [null, undefined, 'applied'],
      ['Undated again', undefined, 'applied'],
      [null, 5, 'applied'],
      [null, 4, 'applied'],
      ['Too old', 4, 'outdated'],
      ['Annie', 6, 'applied'],
      [null, 5, 'outdated'],
      ['Undated', undefined, 'outdated'],
      [null, undefined, 'applied'],
      ['Annie', 6, 'outdated'],
      ['Zebediah', 7, 'applied'],
    ]
    for (const [value, time, outcome] of steps)
      expect([value, time, await set(value, time)]).toEqual([value, time, outcome])
    expect([await values(), await values(['city'])]).toEqual([['Zebediah'], []])
    expect(Buffer.from((await rows('profiles'))[0].sealed).includes('Zebediah')).toBe(false)
    expect(await set('Nobody', 1, { subject: STRANGER })).toBe('unknown')
  })

  it('is deleted by its purpose, by its name, by the contract and by an erasure', async () => {
    const { ann, ingest, set, values, rows } = await withAnn()
    const fill = async () => [
      await set('Ann'),
      await set('Oslo', undefined, { name: 'city', purpose: 'ops' }),
    ]
    const ways = [
      () => ingest.clearProfiles([{ subject: ann.subject, purposes: ['mail'], names: [] }]),
      () => ingest.clearProfiles([{ subject: ann.subject, purposes: ['other'], names: ['first_name'] }]),
      () => ingest.pruneProfiles({ keep: ['city'] }),
    ]
    for (const remove of ways) {
      await fill()
      await remove()
      expect(await values()).toEqual(['Oslo'])
    }
    await ingest.pruneProfiles({ keep: [] })
    expect(await values()).toEqual([])
    await fill()
    await ann.erase()
    expect(await rows('profiles')).toEqual([])
  })

  it("stays removed when the journal's facts are restated, and one that was given since stays too", async () => {
    const [now, restored] = [await withAnn(), await withAnn()]
    for (const each of [now, restored]) await each.set('Ann', 1)
    await now.set(null, 2)
    await now.set('Anna', 3)
    for (const each of [now, restored]) await each.recovery.restateFacts(now.facts)
    expect([await now.values(), await restored.values()]).toEqual([['Anna'], []])
    expect([await restored.set('Ann', 1), await restored.set('Anna', 3)]).toEqual(['outdated', 'applied'])
  })
})

it("gives a person a merged account's referrals and subscriptions once, and deletes its address and profile", async () => {
  const { ann, enrol, ingest, referrals, rights, set } = await withAnn()
  const [old, bob] = [await enrol('old'), await enrol('bob')]
  const refer = async (referrer, { subject }) => {
    const code = await referrals.issueCode({ subject: referrer.subject, expires_at: T0 + DAY })
    return (await referrals.useCode({ subject, code })).status
  }
  await refer(ann, old)
  await refer(old, bob)
  const address = { endpoint: 'https://push.example/1', keys: { p256dh: 'a', auth: 'b' } }
  await ingest.setContacts([
    { subject: old.subject, kind: 'email', address: 'old@mail.example' },
    { subject: old.subject, kind: 'push', slot: 'phone', address },
  ])
  await set('Old', 1, old)
  const merge = { from: old.subject, into: ann.subject, is_guest: false }
  await ingest.absorb([merge, merge, { ...merge, from: STRANGER }])
  expect(await rights.holdingsOf(ann.subject)).toMatchObject({
    contacts: { email: null, push: [{ slot: 'phone', address }] },
    referrals: { referred: 2, codes_expire_at: { length: 2 } },
  })
  const { contacts, profile } = await rights.holdingsOf(old.subject)
  expect([contacts, profile]).toEqual([{ email: null, push: [] }, {}])
  expect([await refer(await enrol('cat'), ann), await refer(bob, ann)]).toEqual([
    'already_referred',
    'self_referral',
  ])
})

it('lets a list of callers of version 1 allow a new operation with an older one, and deny it likewise', () => {
  const list = callerListOf(seedOf('callers'))
  list.callers.dispatch.operations = ['contactsOf']
  list.callers.ingest.operations = ['admit']
  expect(operationsIn(list, 'dispatch')).toEqual(['contactsOf'])
  expect(operationsIn({ ...list, version: 1 }, 'dispatch')).toEqual(['contactsOf', 'profilesOf'])
  expect(operationsIn({ ...list, version: 1 }, 'ingest')).not.toContain('setProfiles')
})
