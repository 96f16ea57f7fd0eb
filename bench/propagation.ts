import { fork } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import type { Bundle } from '../contracts/bundle.ts'
import { compileBundle } from '../contracts/compile.ts'
import { shuffled } from '../dht/peers/discovery.ts'
import { type Id, idOf } from '../protocols/canonical.ts'
import { lastContract, Pointer } from '../protocols/records/pointer.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { DAY, instant } from '../protocols/time.ts'
import { firstRegistry, signed } from './authority.ts'
import { Fixture } from './fixture.ts'
import type { Row } from './measure.ts'
import type { Founding, Outcome, Spreading } from './mesh.ts'
import type { NODE_KINDS } from './mesh-nodes.ts'
import { benchBundleFiles } from './rule-set.ts'
import { times } from './timing.ts'

const NODES = 100
const RINGS = 6

/** Without a contract, it is a halt. */
function pointerAfter(network: Id, previous: Pointer | undefined, contract: Id | null): Pointer {
  return Pointer.parse({
    type: 'pointer',
    version: 1,
    network,
    channel: MAIN_CHANNEL,
    monotonic_seq: (previous?.monotonic_seq ?? 0) + 1,
    previous_hash: previous ? idOf(previous) : null,
    current_contract: contract,
    previous_contract: lastContract(previous),
    effective_from: instant(Date.now()),
    expires: contract && instant(Date.now() + DAY),
    halt: !contract,
    rollback: false,
    reason: 'a benchmark',
  })
}

/** Each ring passes through all nodes in a random order, and gives each of them two neighbours. */
function randomGraph(): number[][] {
  const rings = times(RINGS, () => shuffled(times(NODES, (index) => index)))
  const beside = (ring: number[], node: number): number[] =>
    [1, NODES - 1].map((step) => ring[(ring.indexOf(node) + step) % NODES] as number)
  return times(NODES, (node) => [...new Set(rings.flatMap((ring) => beside(ring, node)))])
}

async function startMesh(kind: keyof typeof NODE_KINDS, founding: Founding) {
  const child = fork(new URL('mesh.ts', import.meta.url), [kind], { serialization: 'advanced' })
  child.on('exit', (code) => code && child.emit('error', new Error(`the ${kind} nodes failed`)))
  const order = async (message: Founding | Spreading): Promise<Outcome> => {
    child.send(message)
    return (await once(child, 'message'))[0]
  }
  await once(child, 'message')
  await order(founding)
  return { order, child }
}

const meshes = new Fixture(async () => {
  const registry = firstRegistry()
  const founding = { network: idOf(registry), registry: signed(registry), graph: randomGraph() }
  const [pulse, baseline] = await Promise.all([
    startMesh('pulse', founding),
    startMesh('gossipsub', founding),
  ])
  async function stop(): Promise<void> {
    for (const { child } of [pulse, baseline].filter(({ child }) => child.connected)) {
      child.disconnect()
      await once(child, 'exit')
    }
  }
  return { network: founding.network, pulse, baseline, pointers: [] as Pointer[], stop }
})

/** The time from handing a pointer to any one node until it is on disk and in force on all that are running. */
function spreading(name: string, running: number, bundle?: () => Bundle): Row {
  return {
    name,
    unit: `ms until in force on ${running} nodes`,
    baseline: 'gossipsub over the same connections, verifying and storing the same',
    isDuration: true,
    rounds: bundle ? 7 : 3,
    warmsUp: bundle !== undefined,
    fixture: meshes,
    async setup() {
      const { network, pulse, baseline, pointers } = await meshes.get()
      const contract = bundle?.()
      const firstRunning = NODES - running
      const figures: Record<string, number> = {}
      let order: Spreading
      return {
        async pulse() {
          const pointer = pointerAfter(network, pointers.at(-1), contract?.id ?? null)
          pointers.push(pointer)
          order = {
            firstRunning,
            // The warm-up leaves the bundle with one node, and the later pointers renew it there.
            publisher: contract ? NODES / 2 : randomInt(firstRunning, NODES),
            id: idOf(pointer),
            record: signed(pointer),
            artifacts: [...(contract?.artifacts.values() ?? [])],
          }
          const outcome = await pulse.order(order)
          Object.assign(figures, outcome.figures)
          return outcome.took
        },
        async baseline() {
          const outcome = await baseline.order(order)
          figures.baseline_messages_mean = outcome.figures.messages_mean as number
          return outcome.took
        },
        figures: () => figures,
      }
    },
  }
}

export const propagation: Row = {
  ...spreading('propagation', NODES, () => compileBundle(benchBundleFiles())),
  atLeast: 1,
  aim: 2,
}
export const halt = spreading('halt', NODES)
export const haltDegraded = spreading('halt-degraded', 67)
