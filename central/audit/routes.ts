import type { FastifyInstance } from 'fastify'
import type { Peer } from '../../dht/peer.ts'
import { PulseError } from '../../protocols/errors.ts'
import { PUBLISH } from '../../protocols/exchanges/records.ts'
import type { Root } from '../../protocols/records/root.ts'
import { encodeRecord, type Verified } from '../../protocols/records/signed.ts'
import { pause, SECOND } from '../../protocols/time.ts'
import type { Sealer } from './sealer.ts'

const HANDOVER_TIMEOUT = 10 * SECOND

/** Resolves with the first peer that has the root on its disk. Until then, central could take it back. */
async function handOver(peer: Peer, root: Verified<Root>): Promise<string> {
  const publication = { record: encodeRecord(root), artifacts: [] }
  const deadline = performance.now() + HANDOVER_TIMEOUT
  while (performance.now() < deadline && !peer.host.signal.aborted) {
    const offers = peer.neighbours.all.map(({ id }) =>
      peer.host
        .asker(id)(PUBLISH, publication)
        .then(() => `${id}`),
    )
    const holder = await Promise.any(offers).catch(() => pause(SECOND / 10))
    if (holder) return holder
  }
  const message = `epoch ${root.payload.epoch} is sealed, but no peer holds its root yet; it spreads once one connects`
  throw new PulseError('no_peer', message, 'unknown')
}

export function auditRoutes(admin: FastifyInstance, sealer: Sealer, peer: Peer): void {
  admin.post('/api/audit/seal', async () => {
    const root = await sealer.seal()
    const { epoch, record_count, merkle_root } = root.payload
    return { epoch, id: root.id, record_count, merkle_root, held_by: await handOver(peer, root) }
  })
}
