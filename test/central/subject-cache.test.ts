import { describe, expect, it, vi } from 'vitest'
import { GroupProcessor } from '../../central/events/ingest/group-processor.ts'
import { IngestWriter } from '../../central/events/ingest/writer.ts'
import { IdentityService } from '../../central/people/identity/service.ts'
import { grant, order } from '../support/bundles.ts'
import { Device, tap } from '../support/devices.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { key } from '../support/records.ts'

const [, postgres] = DATABASES
const revoke = (identity) => ({ identity, consent: { analytics: false } })
const erase = (node, identity) => node.admin('/api/subjects/erase', 'POST', { identity })

describe.for(DATABASES)('people held in memory, on $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)(
    'cost identity mapping no call, and keep nothing of a failed transaction',
    async () => {
      const { federation, central } = await Federation.withCentral({ urls: await urls() })
      const post = async (...items) => (await federation.post(central, items)).outcomes
      await post(grant('ann'))
      const calls = vi.spyOn(IdentityService.prototype, 'handle')
      const { run } = GroupProcessor.prototype
      vi.spyOn(GroupProcessor.prototype, 'run').mockImplementationOnce(async function failing(...args) {
        await run.apply(this, args)
        throw new Error('the connection was lost')
      })
      expect(await post(order('ann', 'a'))).toBeUndefined()
      expect(await post(order('ann', 'a'))).toEqual(['accepted'])
      expect(await central.decisions()).toEqual([])
      expect(await post(order('ann', 'a'), order('ann', 'b'))).toEqual(['duplicate', 'accepted'])
      expect(await central.decisions()).toHaveLength(1)
      expect(calls.mock.calls.filter(([{ operation }]) => operation === 'admit')).toEqual([])

      await erase(central, 'ann')
      expect(await post(order('ann', 'c'))).toEqual(['erased'])
    },
  )

  it.skipIf(isMissing)('give each item of a group of several slices its own result', async () => {
    const { federation, central } = await Federation.withCentral({ urls: await urls() })
    const people = Array.from({ length: 200 }, (_, index) => `person-${index}`)
    const items = [grant, ...['a', 'a', 'b'].map((id) => (each) => order(each, id))].flatMap((make) =>
      people.map(make),
    )
    const { outcomes } = await federation.post(central, items)
    expect(outcomes).toEqual(
      ['applied', 'accepted', 'duplicate', 'accepted'].flatMap((each) => people.map(() => each)),
    )
    expect(await federation.rows('decisions')).toHaveLength(people.length)
  })
})

it("a device's event that shares a transaction with the merge of its person goes to the account", async () => {
  const { federation, central } = await Federation.withCentral()
  await federation.post(central, [grant('ann')])
  const phone = await Device.of(federation, central, 'old')
  await phone.send([tap('before')])

  const [{ submit }, both] = [IngestWriter.prototype, Promise.withResolvers()]
  const spy = vi.spyOn(IngestWriter.prototype, 'submit').mockImplementation(async function (submission) {
    if (spy.mock.calls.length === 2) both.resolve()
    await both.promise
    return submit.call(this, submission)
  })
  const merging = federation.post(central, [{ identity: 'ann', merge: { from: 'old' } }])
  await expect.poll(() => spy.mock.calls.length).toBe(1)
  expect((await phone.send([tap('after')])).outcomes).toEqual(['accepted'])
  expect((await merging).outcomes).toEqual(['applied'])
  const { events } = await central.admin('/api/subjects/export', 'POST', { identity: 'ann' })
  expect(events.map(({ event_id }) => event_id).sort()).toEqual(['after', 'before'])
})

it.skipIf(postgres.isMissing)(
  "a replica's next batch obeys what went through the other, with both caches warm",
  async () => {
    const { federation, central } = await Federation.withCentral({ urls: await postgres.urls() })
    const keys = central.ledger.registry.central
    await federation.amend(central, {
      central: { ...keys, peer_keys: [...keys.peer_keys, key('replica').publicKey] },
    })
    const replica = await federation.central({ name: 'replica', peers: [central] })
    await expect.poll(() => [replica.sequence(), replica.problems()]).toEqual([1, []])
    const people = ['ann', 'bob', 'cy']
    const orders = async (node, id) =>
      (
        await federation.post(
          node,
          people.map((each) => order(each, id)),
        )
      ).outcomes
    const all = (outcome) => people.map(() => outcome)

    await federation.post(
      central,
      people.map((each) => grant(each)),
    )
    expect(await orders(replica, 'a')).toEqual(all('accepted'))
    expect(await orders(central, 'a')).toEqual(all('duplicate'))
    expect(await orders(central, 'b')).toEqual(all('accepted'))
    expect(await central.decisions()).toHaveLength(3)
    expect(await orders(replica, 'b')).toEqual(all('duplicate'))

    await federation.post(central, [revoke('ann')])
    await erase(central, 'bob')
    expect(await orders(replica, 'c')).toEqual(['consent_missing', 'erased', 'accepted'])
    await erase(replica, 'cy')
    expect(await orders(central, 'd')).toEqual(['consent_missing', 'erased', 'erased'])
  },
)
