import { type ChildProcess, fork } from 'node:child_process'
import { once } from 'node:events'
import type { Bundle } from '../contracts/bundle.ts'
import { compileBundle } from '../contracts/compile.ts'
import type { Peer } from '../dht/peer.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { type Id, idOf } from '../protocols/canonical.ts'
import { Pointer } from '../protocols/records/pointer.ts'
import { MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { DAY, instant, pause, SECOND } from '../protocols/time.ts'
import { firstRegistry, signed } from './authority.ts'
import { Fixture } from './fixture.ts'
import type { Row } from './measure.ts'
import { Mesh } from './mesh.ts'
import { benchBundleFiles } from './rule-set.ts'
import type { Order, Outcome } from './stock-dht.ts'
import { any, mean } from './traffic.ts'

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
    previous_contract: previous?.current_contract ?? null,
    effective_from: instant(Date.now()),
    expires: contract && instant(Date.now() + DAY),
    halt: !contract,
    rollback: false,
    reason: 'a benchmark',
  })
}

function inForce(peer: Peer, id: Id): Promise<void> {
  return new Promise((resolve, reject) => {
    const late = setTimeout(() => reject(new Error('a node did not get the pointer')), 30 * SECOND)
    const unsubscribe = peer.records.subscribe(() => {
      const state = peer.ledger.channel(MAIN_CHANNEL, Date.now())
      if (state.inForce?.id !== id) return
      clearTimeout(late)
      unsubscribe()
      resolve()
    })
  })
}

interface Sides {
  network: Id
  mesh: Mesh
  stock: ChildProcess
  last?: Pointer
  stop(): Promise<void>
}

async function startSides(size: number): Promise<Sides> {
  const [registry, mesh] = [firstRegistry(), new Mesh()]
  const stock = fork(new URL('stock-dht.ts', import.meta.url), [`${size}`])
  stock.on('exit', (code) => code && stock.emit('error', new Error('the baseline failed')))
  await Promise.all([mesh.found(idOf(registry), signed(registry), size), once(stock, 'message')])
  const stop = (): Promise<void> => {
    stock.kill()
    return mesh.shrinkTo(0)
  }
  return { network: idOf(registry), mesh, stock, stop }
}

const [twenty, fifty] = [new Fixture(() => startSides(20)), new Fixture(() => startSides(50))]

/** The time from handing a pointer to one node until it is in force on all that are running. */
function spreading(name: string, sides: Fixture<Sides>, running: number, bundle?: () => Bundle): Row {
  return {
    name,
    unit: `ms until in force on ${running} nodes`,
    baseline: 'a stock kad-dht put, then a get by each node',
    isDuration: true,
    rounds: 5,
    fixture: sides,
    async setup() {
      const state = await sides.get()
      const { network, mesh, stock } = state
      const contract = bundle?.()
      const order = async (message: Order): Promise<Outcome> => {
        stock.send(message)
        return (await once(stock, 'message'))[0]
      }
      await Promise.all([mesh.shrinkTo(running), order({ running })])
      const { peers, traffic } = mesh
      const figures: Record<string, number> = {}
      return {
        async pulse() {
          const pointer = pointerAfter(network, state.last, contract?.id ?? null)
          const artifacts = [...(contract?.artifacts.values() ?? [])]
          // The warm-up leaves the bundle with one node, and the later pointers renew it there.
          const publisher = contract ? (peers.at(-1) as Peer) : any(peers)
          state.last = pointer
          const record = signed(pointer)
          const arrivals = peers.map((peer) => inForce(peer, idOf(pointer)))
          const [sent, began] = [traffic.since(peers.map(({ host }) => host.libp2p)), performance.now()]
          await Promise.all([publisher.publish({ record, artifacts }), ...arrivals])
          const took = performance.now() - began
          // The publisher's DHT put follows after a second, and counts too.
          await pause(1.2 * SECOND - took)
          await traffic.quiet(SECOND / 4)
          Object.assign(figures, sent('messages'))
          figures.neighbours_mean = mean(peers.map(({ neighbours }) => neighbours.all.length))
          return took
        },
        async baseline() {
          const outcome = await order({ running, value: fromUtf8(signed(state.last as Pointer)) })
          Object.assign(figures, outcome.figures)
          return outcome.took
        },
        figures: () => figures,
      }
    },
  }
}

export const propagation: Row = {
  ...spreading('propagation', twenty, 20, () => compileBundle(benchBundleFiles())),
  aim: 5,
}

// At this size one round of the baseline takes seconds.
const brief = { baselineRounds: 1, warmsUp: false }
export const halt: Row = { ...spreading('halt', fifty, 50), ...brief }
export const haltDegraded: Row = { ...spreading('halt-degraded', fifty, 33), ...brief }
