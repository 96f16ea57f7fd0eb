import type { Peer } from '../dht/peer.ts'
import { isOverdue } from '../protocols/audit/roots.ts'
import type { Id } from '../protocols/canonical.ts'
import type { ChannelStatus } from '../protocols/trust/channel.ts'
import type { Problem, Role } from './role.ts'

interface ChannelSummary {
  status: ChannelStatus
  monotonic_seq: number
  current_contract: Id | null
  halt: boolean
  expires: string | null
}

export interface Status {
  health: 'LIVE' | 'DEGRADED'
  problems: Problem[]
  network: Id
  peer_id: string
  peers: number
  queue_depth: number
  registry: number
  epoch: number
  channels: Record<string, ChannelSummary>
}

function* problemsOf(peer: Peer, now: number): Generator<Problem> {
  const { ledger } = peer
  if (!ledger.registry) yield { code: 'no_registry', message: 'no peer has supplied the first registry yet' }
  for (const relay of peer.slots.missing) {
    yield { code: 'no_slot', message: `${relay} is down, or does not list this node in circuits_for` }
  }
  for (const name of peer.channels) {
    const { status, inForce } = ledger.channel(name, now)
    const bundle = inForce?.payload.current_contract
    if (status === 'expired') {
      yield { code: 'pointer_expired', message: `${name} expired at ${inForce?.payload.expires}` }
    }
    if (bundle && !peer.artifacts.has(bundle)) {
      yield { code: 'bundle_missing', message: `no peer has supplied the bundle of ${name} yet` }
    }
  }
  const head = ledger.roots.at(ledger.roots.height)[0]?.payload
  if (head && isOverdue(head, now)) {
    yield { code: 'root_overdue', message: `the root after epoch ${head.epoch} was due at ${head.next_due}` }
  }
}

export function statusOf(peer: Peer, role: Role, now: number): Status {
  const { ledger } = peer
  const own = role.status()
  const problems = [...problemsOf(peer, now), ...own.problems]
  const summarise = (name: string): ChannelSummary => {
    const { status, inForce } = ledger.channel(name, now)
    const {
      monotonic_seq = 0,
      current_contract = null,
      halt = false,
      expires = null,
    } = inForce?.payload ?? {}
    return { status, monotonic_seq, current_contract, halt, expires }
  }
  return {
    health: problems.length > 0 ? 'DEGRADED' : 'LIVE',
    problems,
    network: ledger.network,
    peer_id: peer.host.libp2p.peerId.toString(),
    peers: peer.neighbours.all.length,
    queue_depth: own.queue_depth,
    registry: ledger.registries.length,
    epoch: ledger.roots.height,
    channels: Object.fromEntries(ledger.channelNames.map((name) => [name, summarise(name)])),
  }
}
