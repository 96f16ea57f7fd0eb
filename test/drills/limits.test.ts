import { once } from 'node:events'
import { connect } from 'node:net'
import { multiaddr } from '@multiformats/multiaddr'
import { encode } from 'it-length-prefixed'
import { expect, it, onTestFinished, vi } from 'vitest'
import { HTTP_LIMITS } from '../../daemon/http/limits.ts'
import { MAX_BYTES_IN_FLIGHT } from '../../dht/limits/memory-limiter.ts'
import { concat, KIB, MIB, toUtf8 } from '../../protocols/bytes.ts'
import { HEADS, PUBLISH } from '../../protocols/exchanges/records.ts'
import { Federation } from '../support/federation.ts'
import { mockPeer } from '../support/mock-peers.ts'
import { startNodeProcess, statusOf } from '../support/processes.ts'
import { scratch } from '../support/scratch.ts'

const HEAP_MIB = 96

const frameOf = (bytes) => encode.single(bytes, { maxDataLength: bytes.length }).subarray()

it(`a node with a heap of ${HEAP_MIB} MiB refuses what is past its limits, and goes on serving`, async () => {
  const federation = await Federation.found()
  vi.stubEnv('NODE_OPTIONS', `--max-old-space-size=${HEAP_MIB}`)
  const starting = startNodeProcess(scratch(), '--network', federation.network)
  vi.unstubAllEnvs()
  const node = await starting
  const { host } = await mockPeer(federation, 'stranger')
  const { remotePeer } = await host.libp2p.dial(multiaddr(node.multiaddr))
  const send = async (name, bytes) => {
    const stream = await host.libp2p.dialProtocol(remotePeer, host.protocol(name))
    if (!stream.send(bytes)) await stream.onDrain().catch(() => {})
    return stream
  }
  const isReset = (stream) => expect.poll(() => stream.status).toBe('reset')

  // A length of 256 MiB, and nothing after it.
  for (const name of [
    'heads',
    'feed',
    'push',
    'watch',
    'records',
    'nodes',
    'pauses',
    'artifacts',
    'publish',
    'proof',
    'headers',
    'telemetry',
    'calls',
    'kad',
  ])
    await isReset(await send(name, Uint8Array.of(0x80, 0x80, 0x80, 0x80, 0x01)))

  // Within the size: an array of three million empty maps, and arrays three million deep.
  const many = 3_000_000
  const wide = concat(
    Buffer.from(`9a${many.toString(16).padStart(8, '0')}`, 'hex'),
    new Uint8Array(many).fill(0xa0),
  )
  for (const bytes of [wide, new Uint8Array(many).fill(0x81)])
    await isReset(await send('publish', frameOf(bytes)))

  const record = toUtf8(JSON.stringify({ payload: {}, signatures: Array(170_000).fill({}) }))
  await expect(host.requester(remotePeer)(PUBLISH, { record, artifacts: [] })).rejects.toThrow(
    'over 16384 values',
  )

  // Frames that never end share one budget, so the oldest make way for the rest.
  const unfinished = (size) => frameOf(new Uint8Array(size)).subarray(0, -1)
  const oldest = [await send('telemetry', unfinished(200 * KIB)), await send('calls', unfinished(200 * KIB))]
  for (let size = 0; size < MAX_BYTES_IN_FLIGHT + 8 * MIB; size += 4 * MIB)
    oldest.push(await send('kad', unfinished(4 * MIB - KIB)))
  for (const stream of oldest.slice(0, 3)) await isReset(stream)

  const statusLineFor = async (headers) => {
    const socket = connect(new URL(node.admin_url).port, '127.0.0.1')
    onTestFinished(() => socket.destroy())
    socket.write(`POST /api/session HTTP/1.1\r\nhost: node\r\n${headers}\r\n\r\n`)
    return `${(await once(socket, 'data'))[0]}`.split('\r\n')[0]
  }
  expect(await statusLineFor(`cookie: ${'a'.repeat(HTTP_LIMITS.maxHeaderSize)}`)).toContain('431')
  expect(await statusLineFor(`content-length: ${2 ** 30}`)).toContain('401')

  expect(await host.requester(remotePeer)(HEADS, [])).toEqual([])
  expect(await statusOf(node)).toMatchObject({ network: federation.network })
})
