import { setImmediate } from 'node:timers/promises'
import { describe, expect, it, vi } from 'vitest'
import { inOrder } from '../../central/events/ingest/in-order.ts'
import { SubjectCache } from '../../central/events/ingest/subject-cache.ts'
import { IngestWriter } from '../../central/events/ingest/writer.ts'
import { grant, order } from '../support/bundles.ts'
import { Federation, outcomeOf } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { quorum, SIGNERS } from '../support/records.ts'

const BETA = 'pulse/beta'

/** Stops the next group where only its commit is left. It goes on, or fails, as `gate` is settled. */
function holdNextGroup() {
  const [reached, gate] = [Promise.withResolvers(), Promise.withResolvers()]
  const spy = vi
    .spyOn(SubjectCache.prototype, 'transaction')
    .mockImplementation(function held(database, work, onCommitting) {
      spy.mockRestore()
      return this.transaction(database, async (tx) => {
        const result = await work(tx)
        onCommitting()
        reached.resolve()
        await gate.promise
        return result
      })
    })
  return { reached: reached.promise, ...gate }
}

it('a batch that is verified or refused sooner still waits for the one before it', async () => {
  const [after, slow, seen] = [inOrder(), Promise.withResolvers(), []]
  const note = (value) => seen.push(value)
  const all = [slow.promise, Promise.reject('forged'), Promise.resolve('quick')].map((work) =>
    after(work).then(note, note),
  )
  await setImmediate()
  expect(seen).toEqual([])
  slow.resolve('slow')
  await Promise.all(all)
  expect(seen).toEqual(['slow', 'forged', 'quick'])
})

describe.for(DATABASES)('two groups in hand, on $name', ({ name, isMissing, urls }) => {
  it.skipIf(isMissing)('keep their order when the first is slow, fails, or central stops', async () => {
    const channels = { 'pulse/main': quorum(2, ...SIGNERS), [BETA]: quorum(1, 'tester') }
    const { federation, central, bundle } = await Federation.withCentral({
      registry: { channels },
      urls: await urls(),
    })
    await federation.publish(central, bundle, { channel: BETA, signers: ['tester'] })
    const submits = vi.spyOn(IngestWriter.prototype, 'submit')
    await federation.post(central, [grant('zoe')])
    const [[writer], [[sample]]] = [submits.mock.contexts, submits.mock.calls]
    const admits = vi.spyOn(writer.init.identity.ingest, 'admit')
    const send = async (item, extra) => {
      const outcome = await writer.submit({ ...sample, batch: { ...sample.batch, items: [item], ...extra } })
      return outcomeOf(outcome.results?.[0] ?? outcome)
    }
    /** Starts a group and holds it, then starts another and lets that get as far as it can. */
    const overlap = async (first, second, { sharesStream = false } = {}) => {
      const hold = holdNextGroup()
      const earlier = first()
      await hold.reached
      admits.mockClear()
      const later = second()
      await expect.poll(() => writer.depth).toBe(0)
      if (name === 'PostgreSQL' && !sharesStream) {
        await expect.poll(() => admits.mock.settledResults[0]?.type).toBe('fulfilled')
        await federation.rows('subjects')
      }
      return { ...hold, outcomes: Promise.all([...earlier, later]) }
    }
    const turn = (sequence) => ({ stream: { id: 's', sequence, lowest: 1 } })

    const slow = await overlap(
      () => [send(grant('ann'))],
      () => send(order('ann', 'a'), { channel: BETA }),
    )
    slow.resolve()
    expect(await slow.outcomes).toEqual(['applied', 'accepted'])

    const failed = await overlap(
      () => [send(grant('bob')), send(grant('cy'))],
      () => send(order('cy', 'a')),
    )
    failed.reject(new Error('the connection was lost'))
    expect(await failed.outcomes).toEqual(['applied', 'applied', 'accepted'])

    const streamed = await overlap(
      () => [send(grant('dee'), turn(1)), send(order('dee', 'a'), turn(2))],
      () => send(order('dee', 'b'), turn(3)),
      { sharesStream: true },
    )
    streamed.reject(new Error('the connection was lost'))
    expect(await streamed.outcomes).toEqual(['applied', 'accepted', 'accepted'])

    const last = await overlap(
      () => [send(grant('eve'))],
      () => send(order('eve', 'a')),
    )
    const [third, stopped] = [send(order('eve', 'b')), writer.stop()]
    expect(await third).toBe('stopping')
    expect(await Promise.race([stopped, setImmediate('still writing')])).toBe('still writing')
    last.resolve()
    await stopped
    expect(await Promise.race([last.outcomes, setImmediate()])).toEqual(['applied', 'accepted'])
  })
})
