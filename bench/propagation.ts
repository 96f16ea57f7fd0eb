import { randomBytes } from 'node:crypto'
import { toUtf8 } from '../protocols/bytes.ts'
import { type Id, idOf } from '../protocols/canonical.ts'
import { signingKey } from '../protocols/crypto/keys.ts'
import { Pointer } from '../protocols/records/pointer.ts'
import { Registry } from '../protocols/records/registry.ts'
import { encodeRecord, sign } from '../protocols/records/signed.ts'
import { instant, pause, SECOND } from '../protocols/time.ts'
import type { Row } from './measure.ts'
import { type Member, quiet, requestsOf, startMember } from './mesh.ts'

const CHANNEL = 'pulse/main'
const PULSE = ['heads', 'records', 'kad']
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

function inForce({ peer }: Member, id: Id): Promise<void> {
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

async function putThenGet(members: Member[], publisher: Member, value: Uint8Array): Promise<void> {
  const key = toUtf8(`/pointer/${randomBytes(8).toString('hex')}`)
  for await (const _ of publisher.stock.put(key, value));
  // The first value ends a get, which is the baseline's best case: it never looks for a newer one.
  const get = async ({ stock }: Member): Promise<void> => {
    for await (const event of stock.get(key)) {
      const found =
        event.name === 'VALUE' ? event.value : event.name === 'PEER_RESPONSE' && event.record?.value
      if (found && Buffer.compare(found, value) === 0) return
    }
    throw new Error('a get found nothing')
  }
  await Promise.all(members.map(get))
}

const any = (members: Member[]): Member => members[Math.floor(Math.random() * members.length)] as Member

/** The time from handing a halt to one node until all hold it, after `stopped` of the nodes have left. */
function spreading(name: string, size: number, stopped: number): Row {
  return {
    name,
    unit: `ms until in force on ${size - stopped} nodes${stopped ? `, with ${stopped} more stopped` : ''}`,
    baseline: 'a stock kad-dht put, then a get by each node',
    isDuration: true,
    rounds: 3,
    async setup() {
      const registry = firstRegistry()
      const members: Member[] = []
      while (members.length < size) {
        members.push(await startMember(idOf(registry), members.length > 0 ? any(members) : undefined))
        if (members.length === 1) await any(members).peer.publish({ record: signed(registry), artifacts: [] })
      }
      await quiet(members, [...PULSE, 'stock', 'nodes'], SECOND, 30 * SECOND)
      await Promise.all(members.splice(0, stopped).map((member) => member.stop()))

      let halt: Pointer | undefined
      const figures: Record<string, number> = {}
      const counting = (names: string[]): ((label: string) => void) => {
        const before = members.map((member) => requestsOf(member, names))
        return (label) => {
          const sent = members.map((member, index) => requestsOf(member, names) - (before[index] as number))
          figures[`${label}_mean`] = sent.reduce((sum, each) => sum + each) / sent.length
          figures[`${label}_max`] = Math.max(...sent)
        }
      }
      return {
        async pulse() {
          halt = haltAfter(idOf(registry), halt)
          const [record, id, note] = [signed(halt), idOf(halt), counting(PULSE)]
          const arrivals = members.map((member) => inForce(member, id))
          const began = performance.now()
          await Promise.all([any(members).peer.publish({ record, artifacts: [] }), ...arrivals])
          const took = performance.now() - began
          note('requests_until_in_force')
          // The neighbours that were passed over are told within four seconds.
          await pause(4 * SECOND - took)
          await quiet(members, PULSE, SECOND / 4)
          note('requests_in_all')
          figures.neighbours_mean =
            members.reduce((sum, { peer }) => sum + peer.neighbours.all.length, 0) / members.length
          return took
        },
        async baseline() {
          const [note, began] = [counting(['stock']), performance.now()]
          await putThenGet(members, any(members), signed(halt as Pointer))
          const took = performance.now() - began
          await quiet(members, ['stock'], SECOND / 4)
          note('baseline_requests')
          return took
        },
        figures: () => figures,
        close: async () => void (await Promise.all(members.map((member) => member.stop()))),
      }
    },
  }
}

export const halt = spreading('halt', 50, 0)
export const haltDegraded = spreading('halt-degraded', 50, 17)
