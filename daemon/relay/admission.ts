import type { Peer } from '../../dht/peer.ts'
import { PulseError } from '../../protocols/errors.ts'
import { CALLS } from '../../protocols/exchanges/calls.ts'
import {
  MAX_UNSENT_RESPONSES,
  serveBatchStream,
  TELEMETRY,
  unsignedResponse,
} from '../../protocols/exchanges/delivery.ts'
import type { Profile } from '../../protocols/records/node.ts'
import type { Role } from '../role.ts'
import type { DiskMonitor } from '../storage/disk-monitor.ts'
import type { AdmitBatch, BeaconReceiver } from './beacon-receiver.ts'
import { coalescing } from './coalescing.ts'
import type { DrainMode } from './drain.ts'
import type { EdgePolicy } from './policy.ts'
import { CALL_LIMITS, RpcServer } from './rpc-server.ts'

// The checks that a sender's batches and calls must pass before the node's role handles them.

interface AdmissionInit {
  peer: Peer
  role: Role
  profile: Profile
  /** Whether the node relays telemetry. A third party's node does not. */
  relays: boolean
  policy: EdgePolicy
  drain: DrainMode
  disk: DiskMonitor
}

export function serveBatches(
  { peer, role, profile, relays, policy, drain, disk }: AdmissionInit,
  beacons?: BeaconReceiver,
): Promise<void> {
  const admit: AdmitBatch = async (sender, batch, onQueued) => {
    const decision = relays ? await policy.evaluate(sender, batch) : { refusal: 'not_a_relay' }
    if ('refusal' in decision) return unsignedResponse('later', decision.refusal)
    if (drain.isOn) return unsignedResponse('later', 'not_a_relay')
    if (disk.problem && profile === 'edge') return unsignedResponse('later', 'queue_full')
    return role.receive(sender.peer, batch, onQueued, decision.priority, sender.addressGroup)
  }
  if (beacons) beacons.admit = admit
  return peer.host.handleStream(TELEMETRY, MAX_UNSENT_RESPONSES, (stream, sender) =>
    serveBatchStream(
      coalescing(stream),
      relays && !drain.isOn ? peer.accepted : () => [],
      (batch, onQueued) => admit(sender, batch, onQueued),
    ),
  )
}

export async function serveCalls({ peer, role, profile, relays, policy }: AdmissionInit): Promise<RpcServer> {
  const rpcServer = new RpcServer(async (call, signal, caller) => {
    if (!relays || !role.call) throw new PulseError('not_a_relay', 'this node does not relay calls')
    if (profile === 'edge' && !(await policy.allowsCall(caller, call.sealed.length)))
      throw new PulseError('capped', 'an edge rule caps this peer', 'unknown')
    return role.call(call, signal)
  }, CALL_LIMITS[profile])
  await peer.host.handleStream(CALLS, rpcServer.maxUnsent, (stream, caller) =>
    rpcServer.serve(stream, caller),
  )
  return rpcServer
}
