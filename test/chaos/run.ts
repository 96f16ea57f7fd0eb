import assert from 'node:assert/strict'
import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../protocols/time.ts'
import { Cluster } from './cluster.ts'

const started = performance.now()

export function say(text: string): void {
  console.log(`${((performance.now() - started) / SECOND).toFixed(1).padStart(7)} s  ${text}`)
}

/** Gives `work` a cluster, and ends its processes whatever happens. Only a failed run leaves its folder. */
export async function withCluster(
  limit: number,
  work: (cluster: Cluster) => Promise<void>,
): Promise<boolean> {
  const cluster = new Cluster()
  const cutShort = Promise.race([
    sleep(limit, `the run took over ${limit / SECOND} s`),
    ...['SIGINT', 'SIGTERM', 'uncaughtException'].map(async (name) => (await once(process, name))[0]),
  ])
  const crashes = (): string[] => cluster.nodes.flatMap((node) => node.crashes)
  try {
    await Promise.race([work(cluster), cutShort.then((why) => Promise.reject(why))])
    assert.deepEqual(crashes(), [], 'a node ended by itself')
  } catch (error) {
    console.error(error, ...crashes(), `\nThe nodes' folders and logs are in ${cluster.dir}.`)
    return false
  } finally {
    await cluster.stop()
  }
  rmSync(cluster.dir, { recursive: true })
  return true
}
