import { type ChildProcess, fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import type { Peer } from '../dht/peer.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { type Id, idOf } from '../protocols/canonical.ts'
import { signingKey } from '../protocols/crypto/keys.ts'
import { Pointer } from '../protocols/records/pointer.ts'
import { Registry } from '../protocols/records/registry.ts'
import { encodeRecord, sign } from '../protocols/records/signed.ts'
import { instant, pause, SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { Mesh } from './mesh.ts'
import type { Order, Outcome } from './stock-dht.ts'
import { any, mean, SIZE } from './traffic.ts'

const CHANNEL = 'pulse/main'
const keys = ['one', 'two'].map((name) => ({ name, pair: signingKey(randomBytes(32)) }))
const signed = (payload: Registry | Pointer): Uint8Array =>
  encodeRecord(sign(payload, ...keys.map(({ pair }) => pair)))

function firstRegistry(): Registry {
  const quorum = { threshold: 2, keys: keys.map(({ name, pair }) => ({ name, key: pair.publicKey })) }
  const [peer, action_key, audit_key] = [1, 2, 3].map(() => signingKey(randomBytes(32)).publicKey)
  return Registry.parse({
    type: 'registry',
    version: 1,
    number: 1,
    previous_hash: null,
    issued_at: instant(Date.now()),
    anchors: quorum,
    channels: { [CHANNEL]: quorum },
    central: { peer_keys: [peer], action_key, audit_key, sealing_key: `x25519:${'09'.padEnd(64, '0')}` },
    witnesses: { threshold: 0, keys: [] },
    services: [],
  })
}

function haltAfter(network: Id, previous: Pointer | undefined): Pointer {
  return Pointer.parse({
    type: 'pointer',
    version: 1,
    network,
    channel: CHANNEL,
    monotonic_seq: (previous?.monotonic_seq ?? 0) + 1,
    previous_hash: previous ? idOf(previous) : null,
    current_contract: null,
    previous_contract: null,
    effective_from: instant(Date.now()),
    expires: null,
    halt: true,
    rollback: false,
    reason: 'a benchmark',
  })
}

function inForce(peer: Peer, id: Id): Promise<void> {
  return new Promise((resolve, reject) => {
    const late = setTimeout(() => reject(new Error('a node did not get the halt')), 30 * SECOND)
    const unsubscribe = peer.records.subscribe(() => {
      const state = peer.ledger.channel(CHANNEL, Date.now())
      if (state.status !== 'halted' || state.inForce?.id !== id) return
      clearTimeout(late)
      unsubscribe()
      resolve()
    })
  })
}

/** Both sides' nodes. Joining takes longer than measuring, so the second row goes on with those of the first. */
let sides: { network: Id; mesh: Mesh; stock: ChildProcess; halt?: Pointer } | undefined

async function startSides(): Promise<NonNullable<typeof sides>> {
  const [registry, mesh] = [firstRegistry(), new Mesh()]
  const stock = fork(new URL('stock-dht.ts', import.meta.url))
  stock.on('exit', (code) => code && stock.emit('error', new Error('the baseline failed')))
  const began = performance.now()
  await Promise.all([mesh.found(idOf(registry), signed(registry)), once(stock, 'message')])
  console.error(`both sides' ${SIZE} nodes joined in ${Math.round((performance.now() - began) / SECOND)} s`)
  return { network: idOf(registry), mesh, stock }
}

export async function stopNodes(): Promise<void> {
  sides?.stock.disconnect()
  await sides?.mesh.shrinkTo(0)
}

/** The time from handing a halt to one node until all that are running hold it. */
function spreading(name: string, running: number): Row {
  return {
    name,
    unit: `ms until in force on ${running} of ${SIZE} nodes`,
    baseline: 'a stock kad-dht put, then a get by each node',
    isDuration: true,
    rounds: 5,
    baselineRounds: 1,
    warmsUp: false,
    async setup() {
      sides ??= await startSides()
      const state = sides
      const { network, mesh, stock } = state
      const order = async (message: Order): Promise<Outcome> => {
        stock.send(message)
        return (await once(stock, 'message'))[0]
      }
      await Promise.all([mesh.shrinkTo(running), order({ running })])
      const { peers, traffic } = mesh
      const figures: Record<string, number> = {}
      return {
        async pulse() {
          const halt = haltAfter(network, state.halt)
          state.halt = halt
          const record = signed(halt)
          const arrivals = peers.map((peer) => inForce(peer, idOf(halt)))
          const [sent, began] = [traffic.since(peers.map(({ host }) => host.libp2p)), performance.now()]
          await Promise.all([any(peers).publish({ record, artifacts: [] }), ...arrivals])
          const took = performance.now() - began
          // The publisher's DHT put follows after a second, and counts too.
          await pause(1.2 * SECOND - took)
          await traffic.quiet(SECOND / 4)
          Object.assign(figures, sent('messages'))
          figures.neighbours_mean = mean(peers.map(({ neighbours }) => neighbours.all.length))
          return took
        },
        async baseline() {
          const outcome = await order({ running, value: fromUtf8(signed(state.halt as Pointer)) })
          Object.assign(figures, outcome.figures)
          return outcome.took
        },
        figures: () => figures,
      }
    },
  }
}

export const halt = spreading('halt', SIZE)
export const haltDegraded = spreading('halt-degraded', SIZE - Math.ceil(SIZE / 3))
