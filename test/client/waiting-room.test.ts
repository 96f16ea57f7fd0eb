import { MemoryLevel } from 'memory-level'
import { expect, it } from 'vitest'
import { Notices } from '../../client/core/notices.ts'
import { Vault } from '../../client/core/vault.ts'
import { WaitingRoom } from '../../client/core/waiting-room.ts'
import { storeOver } from '../../client/stores/over-level.ts'

it('a tab whose room empties and fills again neither hangs nor is counted as lost by another tab', async () => {
  const store = storeOver(async () => new MemoryLevel())
  const [busy, other] = [0, 1].map(() => new Vault(store, 'a device', new Notices()))
  const room = new WaitingRoom(busy)
  const hold = (size) => busy.update((tx) => room.note(tx, size))
  await hold(1)
  await other.update(() => {})
  const counting = new WaitingRoom(other).countLosses(new AbortController().signal)
  await Promise.all([hold(0), hold(2), counting])
  expect([other.dropped, Object.values(other.saved.unstored)]).toEqual([{}, [2]])
})
