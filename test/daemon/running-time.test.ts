import { MemoryLevel } from 'memory-level'
import { expect, it, onTestFinished, vi } from 'vitest'
import { RunningTime } from '../../daemon/relay/running-time.ts'
import { DAY } from '../../protocols/time.ts'

it('running time adds up over restarts, so an edge that restarts daily still gives batches up', async () => {
  const [level, now] = [new MemoryLevel(), vi.spyOn(performance, 'now')]
  onTestFinished(() => now.mockRestore())
  for (const days of [1, 2]) {
    now.mockReturnValue(5)
    const running = await RunningTime.open(level)
    now.mockReturnValue(5 + DAY)
    expect(running.now()).toBe(days * DAY)
    await running.save()
  }
})
