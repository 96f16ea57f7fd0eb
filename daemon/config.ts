import * as z from 'zod'
import { MAX_RESERVATIONS } from '../dht/host/circuits.ts'
import { parseAddress, parsePeerId, peerAt } from '../dht/host/peer-keys.ts'
import { Id } from '../protocols/canonical.ts'
import { formatVersion } from '../protocols/parse.ts'
import { Profile } from '../protocols/records/node.ts'
import { ChannelName } from '../protocols/records/registry.ts'
import { NodeName } from '../protocols/reports/envelope.ts'
import { BackupConfig } from './backup/config.ts'
import { GatewayConfig } from './gateway/config.ts'
import { HostPort, TlsConfig } from './http/listener.ts'

/** The tier of a third party's node. It stores and spreads records, but relays no telemetry. */
export const COMMUNITY_TIER = 2

export const Address = z
  .string()
  .refine((text) => parseAddress(text), 'expected a multiaddr, such as /ip4/192.0.2.7/tcp/7400')

const RelayAddress = z.string().refine((text) => {
  const address = parseAddress(text)
  return address && peerAt(address) && !text.includes('/p2p-circuit')
}, "expected a node's direct address with its id, such as /ip4/192.0.2.7/tcp/7400/p2p/12D3KooW...")

export const PeerIdText = z
  .string()
  .refine((text) => parsePeerId(text), 'expected a peer id, such as 12D3KooW...')

/** What every profile reads from `config.yaml`. `configs/node.yaml` explains each setting. */
export const NodeConfig = z.strictObject({
  version: formatVersion(1),
  profile: z._default(Profile, 'edge'),
  name: z.optional(NodeName),
  network: z.optional(Id),
  listen: z.array(Address).default(['/ip4/127.0.0.1/tcp/0']),
  announce: z.array(Address).default([]),
  websocket_tls: TlsConfig.prefault({}),
  max_connections: z.int().min(16).default(4096),
  peers: z.array(Address).default([]),
  reachable_via: z.array(RelayAddress).max(4).default([]),
  circuits_for: z
    .array(PeerIdText)
    .max(MAX_RESERVATIONS / 2)
    .default([]),
  channels: z.array(ChannelName).optional(),
  tier: z.int().min(0).max(COMMUNITY_TIER).default(1),
  archive: z.boolean().default(false),
  reports: z.boolean().optional(),
  backup: BackupConfig.prefault({}),
  gateway: GatewayConfig.prefault({}),
  admin_listen: HostPort.default('127.0.0.1:0'),
  admin_tls: TlsConfig.prefault({}),
  queue_mib: z.int().min(1).default(512),
  log_level: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
})
export type NodeConfig = z.infer<typeof NodeConfig>
