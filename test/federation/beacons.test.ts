import { multiaddr } from '@multiformats/multiaddr'
import { multiaddrToUri } from '@multiformats/multiaddr-to-uri'
import { expect, it } from 'vitest'
import { encodeCbor } from '#primitives'
import { appBundle } from '../support/clients.ts'
import { Device, tap } from '../support/devices.ts'
import { Federation } from '../support/federation.ts'

it("an edge's WebSocket port takes a posted batch, also while central is away, and nothing else", async () => {
  const federation = await Federation.found()
  const central = await federation.central()
  await federation.publish(central, appBundle())
  const edge = await federation.edgeBeside('edge', central, {
    listen: ['/ip4/127.0.0.1/tcp/0', '/ip4/127.0.0.1/tcp/0/ws'],
  })
  const address = edge.peer.host.libp2p.getMultiaddrs().find((each) => `${each}`.includes('/ws'))
  const url = multiaddrToUri(multiaddr(address)).replace('ws', 'http')
  const post = async (body, method = 'POST') => (await fetch(url, { method, body })).status
  const { sealedBatch } = await (await Device.of(federation, central, 'ann')).sealedBatch([tap('last')])
  await central.stop()

  const refused = [
    await post(undefined, 'GET'),
    await post('junk'),
    await post(encodeCbor({ ...sealedBatch, lane: '../x' })),
    await post(encodeCbor({ ...sealedBatch, sealed: new Uint8Array(64 * 1024) })),
    await post(encodeCbor({ ...sealedBatch, channel: 'pulse/other' })),
  ]
  expect([refused, edge.status().queue_depth]).toEqual([[400, 400, 400, 400, 503], 0])
  expect([await post(encodeCbor(sealedBatch)), await post(encodeCbor(sealedBatch))]).toEqual([202, 202])
  expect(edge.status().queue_depth).toBe(1)

  await federation.central({ peers: [edge] })
  await expect.poll(() => federation.rows('events')).toHaveLength(1)
})
