import { type NoiseComponents, noise } from '@chainsafe/libp2p-noise'
import type { ConnectionEncrypter, MessageStream } from '@libp2p/interface'
import type { Libp2pOptions } from 'libp2p'
import { KIB } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import { SECOND } from '../../protocols/time.ts'
import { MemoryLimiter } from '../limits/memory-limiter.ts'
import { memoryLimitedYamux } from './muxer.ts'

// The settings that nodes, commands and clients must share in order to connect.

export type Transports = NonNullable<Libp2pOptions['transports']>

/** Every protocol's name carries the network id, so networks never mix. */
export function protocolName(network: Id, name: string): string {
  return `/pulse/${network.slice('b3:'.length)}/${name}/1`
}

export const MAX_HANDSHAKES = 100
export const HANDSHAKE_TIMEOUT = 10 * SECOND
/** libp2p's default is five, which an office behind NAT exceeds. */
export const CONNECTIONS_A_SECOND_FROM_ONE_HOST = 100

/** This holds several of Noise's messages, and stays far below the limit on a WebSocket's. */
const MAX_JOINED_BYTES = 256 * KIB

/**
 * A message reaches the transport in up to five pieces: the length, headers, body and tag. The transport would
 * write each with a system call and a packet of its own, so they are joined first.
 */
function joiningWrites<Connection extends MessageStream>(connection: Connection): Connection {
  const send = connection.send.bind(connection)
  connection.send = (data) => send(data.byteLength <= MAX_JOINED_BYTES ? data.subarray() : data)
  return connection
}

function encrypter(components: NoiseComponents): ConnectionEncrypter {
  const inner = noise()(components)
  const { secureInbound, secureOutbound } = inner
  inner.secureInbound = (connection, options) => secureInbound.call(inner, joiningWrites(connection), options)
  inner.secureOutbound = (connection, options) =>
    secureOutbound.call(inner, joiningWrites(connection), options)
  return inner
}

/** How connections are secured, multiplexed and admitted, on any transport. */
export function connectionStack(maxConnections?: number, memoryLimiter = new MemoryLimiter()): Libp2pOptions {
  return {
    connectionEncrypters: [encrypter],
    streamMuxers: [() => memoryLimitedYamux(memoryLimiter)],
    // libp2p's monitor would abort a connection whose ping waits 5 s behind data. The muxer closes silent
    // connections instead.
    connectionMonitor: { enabled: false },
    connectionManager: {
      ...(maxConnections && { maxConnections }),
      inboundConnectionThreshold: CONNECTIONS_A_SECOND_FROM_ONE_HOST,
      maxIncomingPendingConnections: MAX_HANDSHAKES,
      inboundUpgradeTimeout: HANDSHAKE_TIMEOUT,
      addressDialTimeout: 5 * SECOND,
    },
  }
}
