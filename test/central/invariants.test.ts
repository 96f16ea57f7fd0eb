import { expect, it } from 'vitest'
import { SECOND } from '../../protocols/time.ts'
import { grant, order, shopBundle } from '../support/bundles.ts'
import { ordersOf, withClients } from '../support/clients.ts'
import { Device } from '../support/devices.ts'
import { Federation } from '../support/federation.ts'
import { filesHolding } from '../support/processes.ts'

// The invariants that no other test walks through. Search for "(invariant:" to find them all.

it('keeps nothing that the contract does not declare, wherever it is put (invariant: no content)', async () => {
  const { federation, central } = await Federation.withCentral()
  const letter = 'the text of a private letter'
  const { outcomes } = await federation.post(
    central,
    [
      grant('ann'),
      order('ann', 'a', 1, { fields: { cents: 1, body: letter } }),
      order('ann', 'b', 1, { fields: { cents: 1, [letter]: 1 } }),
      order('ann', 'c', letter),
      order('ann', 'd', 1, { attachment: letter }),
      order('ann', 'e', 1, { event_type: letter }),
      order('ann', 'f', 1, { fields: { cents: 1, note: letter } }),
    ],
    { stream: { id: 's', sequence: 1, lowest: 1 } },
  )
  expect(outcomes.filter((each) => each === 'accepted')).toHaveLength(1)
  expect(filesHolding(federation.dirOf('central'), letter)).toEqual([])
  expect(JSON.stringify(federation.logs)).not.toContain(letter)
})

it('logs an action before a device gets it, and only adds to the log after that (invariants: every decision logged, append-only)', async () => {
  const { federation, central } = await Federation.withCentral()
  const phone = await Device.of(federation, central, 'ann')
  await federation.post(central, [order('ann', 'a'), order('ann', 'b')])
  const log = async () => (await federation.rows('audit_records')).sort((a, b) => a.position - b.position)
  let earlier = await log()
  const [action] = (await phone.ask('pending')).actions
  expect(earlier.map(({ record_id }) => record_id)).toContain(action.decision_id)

  for (const step of [
    () => phone.ack(action, 'rejected'),
    () => central.admin('/api/subjects/withdraw', 'POST', { identity: 'ann' }),
    () => central.admin('/api/subjects/erase', 'POST', { identity: 'ann' }),
  ]) {
    await step()
    const later = await log()
    expect([later.length > earlier.length, later.slice(0, earlier.length)]).toEqual([true, earlier])
    earlier = later
  }
})

it('a person sees their archetype, changes it and takes it back (invariants: archetype needs consent, is theirs to edit)', async () => {
  const type = 'enum[fighter, observer]'
  const bundle = shopBundle((shop) => {
    shop.events.survey = { ...shop.events.tap, fields: { answer: { type, pii: false } } }
    shop.dimensions = {
      archetype: { type, consent_required: 'offers', sources: [{ event: 'shop.survey', field: 'answer' }] },
    }
  })
  const { federation, central } = await Federation.withCentral({ bundle })
  const phone = await Device.of(federation, central, 'ann')
  const after = async (item) => {
    await phone.send([item])
    federation.now += SECOND
    return (await phone.ask('export')).dimensions.archetype
  }
  const answer = (answer) => ({ event_type: 'shop.survey', event_id: answer, fields: { answer } })
  expect(await after(answer('fighter'))).toBe('fighter')
  expect(await after(answer('observer'))).toBe('observer')
  expect(await after(phone.consent({ offers: false }))).toBeNull()
})

it('an app goes on with central gone, and keeps its events for later (invariant: failure blocks no product)', async () => {
  const { federation, central, member } = await withClients()
  const app = await member('ann')
  const public_listen = new URL(central.role.publicUrl).host
  await central.stop()
  expect([app.emit('shop.order', { cents: 7 }), app.flag('any')]).toEqual([undefined, false])
  expect(await app.flush({ timeout: 200 })).toMatchObject({ waiting: 1 })

  await federation.central({ central: { public_listen } })
  await expect.poll(async () => (await app.flush()).waiting).toBe(0)
  expect(await ordersOf(app)).toEqual([7])
})
