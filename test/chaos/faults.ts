import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { HOUR, SECOND } from '../../protocols/time.ts'
import type { Cluster } from './cluster.ts'
import type { Link } from './link.ts'
import type { NodeProcess } from './node-process.ts'
import type { Postgres } from './postgres.ts'

export interface Kind {
  /** The names of what it can strike. */
  targets(cluster: Cluster): string[]
  /** How hard, in the kind's own unit. One is drawn for each fault. */
  amounts?: (number | string)[]
  /** Nodes get over it only by a timeout of a minute, so the short run leaves it out. */
  isLasting?: true
  /** Strikes, and gives the way to undo it. */
  strike(cluster: Cluster, target: string, amount: never): Promise<() => unknown>
}

const names = (nodes: NodeProcess[]): string[] => nodes.map(({ name }) => name)

function onNode<T>(strike: (node: NodeProcess, amount: T) => (() => unknown) | Promise<() => unknown>): Kind {
  return {
    targets: ({ nodes }) => names(nodes),
    strike: async ({ nodes }, target, amount) =>
      strike(nodes.find(({ name }) => name === target) as NodeProcess, amount),
  }
}

function onLink(strike: (link: Link, amount: number) => void): Kind {
  return {
    targets: ({ links }) => [...links.keys()],
    async strike({ links }, target, amount) {
      const link = links.get(target) as Link
      strike(link, amount)
      return () => link.mend()
    },
  }
}

const restart = onNode(async (node, signal: NodeJS.Signals) => {
  await node.stop(signal)
  return () => node.start()
})

/** The size of the log that LevelDB or SQLite wrote last, and so the place of the next write. */
function endOfNewestLog(dir: string): number {
  const logs = readdirSync(dir, { recursive: true, encoding: 'utf8' })
    .filter((name) => /(\.log|-wal)$/.test(name))
    .flatMap((name) => statSync(join(dir, name), { throwIfNoEntry: false }) ?? [])
  return logs.sort((a, b) => b.mtimeMs - a.mtimeMs)[0]?.size ?? 0
}

export const KINDS: Record<string, Kind> = {
  kill: { ...restart, targets: ({ peers }) => names(peers), amounts: ['SIGKILL', 'SIGKILL', 'SIGTERM'] },
  freeze: onNode((node) => {
    node.signal('SIGSTOP')
    return () => node.signal('SIGCONT')
  }),
  'full disk': {
    ...onNode((node, when: string) => {
      node.limitFiles(when === 'at once' ? 0 : endOfNewestLog(node.dir) + 100)
      return () => node.limitFiles('unlimited')
    }),
    targets: ({ peers }) => names(peers),
    amounts: ['at once', 'within a write'],
  },
  'clock jump': {
    ...onNode((node, offset: number) => {
      node.setClock(offset)
      return () => node.setClock(0)
    }),
    amounts: [20 * SECOND, 90 * SECOND, 3 * HOUR].flatMap((offset) => [offset, -offset]),
  },
  cut: onLink((link) => link.cut()),
  slow: {
    ...onLink((link, delay) => {
      link.delay = delay
    }),
    amounts: [50, 300, 2000],
  },
  'one-sided cut': { ...onLink((link) => link.strand()), isLasting: true },
  'restart of identity mapping': {
    ...restart,
    targets: ({ identity }) => names(identity ? [identity] : []),
    amounts: ['SIGKILL', 'SIGTERM'],
  },
  'restart of PostgreSQL': {
    targets: ({ postgres }) => (postgres ? ['postgres'] : []),
    amounts: ['SIGINT', 'SIGQUIT'],
    async strike(cluster, _, how) {
      const postgres = cluster.postgres as Postgres
      await postgres.stop(how)
      return () => postgres.start()
    },
  },
}
