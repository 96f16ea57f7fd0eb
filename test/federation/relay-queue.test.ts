import { MemoryLevel } from 'memory-level'
import { expect, it } from 'vitest'
import { RelayQueue } from '../../daemon/relay/queue.ts'
import { MIB } from '../../protocols/bytes.ts'
import { scratch } from '../support/scratch.ts'

const SENDER = { peer: 'sender', addressGroup: 'sender' }

const stored = (sequence, byte) => ({
  queued_at: 0,
  running_time: 0,
  priority: 'normal',
  parcel: {
    channel: 'pulse/main',
    contract_id: null,
    lane: 'a'.repeat(32),
    sequence,
    sealed_for: `x25519:${'9'.repeat(64)}`,
    sealed: Uint8Array.of(byte),
  },
})

it('deletes answered batches by the time it closes, but not one that has been sent again since', async () => {
  const [level, lost] = [new MemoryLevel(), []]
  const place = { dir: scratch(), onLoss: async (keys) => void lost.push(...keys) }
  const entriesOf = (queue) => [...queue.partitions.values()].flat()
  const before = await RelayQueue.open(level, MIB, place)
  for (const sequence of [1, 2]) await before.add(SENDER, stored(sequence, 1), () => {})
  const removals = entriesOf(before).map((entry) => before.remove(entry))
  await before.add(SENDER, stored(2, 7), () => {})
  await before.close()
  await Promise.all(removals)

  const after = await RelayQueue.open(level, MIB, place)
  const batches = await Promise.all(entriesOf(after).map((entry) => after.read(entry)))
  expect([batches, lost]).toEqual([[stored(2, 7).parcel], []])
})
