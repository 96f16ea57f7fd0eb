import { Level } from 'level'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { Store } from '../core/store.ts'

/** A store in a folder, which one process holds at a time. A use that cannot open it fails, and the next tries again. */
export function openStore(_name: string, dir: string | undefined): Store {
  if (!dir) throw new PulseError('usage', 'give "dir", the folder in which events wait', 'usage')
  let level: Level | undefined
  let isClosed = false
  const locks = new Map<string, Promise<unknown>>()

  const opened = async (): Promise<Level> => {
    if (isClosed) throw new PulseError('closed', 'the client has shut down')
    level ??= new Level(dir)
    await level.open().catch(({ cause }: { cause?: { code?: string } }) => {
      throw cause?.code === 'LEVEL_LOCKED'
        ? new PulseError('store_locked', `another Pulse client is using ${dir}; give each its own "dir"`)
        : new PulseError('store_failed', `cannot open ${dir}: ${messageOf(cause)}`)
    })
    return level
  }

  return {
    get: async (key) => (await opened()).get(key),
    async list(prefix, { after, limit } = {}) {
      const start = after ? { gt: after } : { gte: prefix }
      return (await opened()).iterator({ ...start, lt: `${prefix}\uffff`, limit }).all()
    },
    async write(changes) {
      const operations = changes.map(([key, value]) =>
        value === undefined ? { type: 'del' as const, key } : { type: 'put' as const, key, value },
      )
      await (await opened()).batch(operations, { sync: true })
    },
    exclusive(name, work) {
      const turn = Promise.allSettled([locks.get(name)]).then(work)
      locks.set(name, turn)
      return turn
    },
    // Nobody shares a folder.
    announce() {},
    onAnnounce() {},
    async close() {
      isClosed = true
      await level?.close()
    },
  }
}
