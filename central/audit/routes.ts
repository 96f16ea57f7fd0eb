import { serve } from '../../daemon/admin/serve.ts'
import type { Api } from '../../daemon/http/server.ts'
import type { Peer } from '../../dht/peer.ts'
import { RECHECK_LOG, SEAL_EPOCH } from '../../protocols/admin/audit.ts'
import type { ResponseOf } from '../../protocols/admin/operation.ts'
import { PulseError } from '../../protocols/errors.ts'
import { PUBLISH } from '../../protocols/exchanges/records.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { pause, SECOND } from '../../protocols/time.ts'
import type { LogVerifier } from './log-verifier.ts'
import type { EpochSealer } from './sealer.ts'

const PEER_TIMEOUT = 10 * SECOND

/** Calls a function until it gives a result, for as long as a peer may take to connect. */
export async function awaitPeer<T>(
  peer: Peer,
  attempt: () => Promise<T> | T,
  problem: string,
): Promise<NonNullable<T>> {
  const deadline = performance.now() + PEER_TIMEOUT
  while (performance.now() < deadline && !peer.host.signal.aborted) {
    const result = await attempt()
    if (result) return result
    await pause(SECOND / 20)
  }
  throw new PulseError('no_peer', problem, 'unknown')
}

/** Resolves once a peer has the root on its disk. Until then, central could still replace it. */
async function sealAndHandOver(sealer: EpochSealer, peer: Peer): Promise<ResponseOf<typeof SEAL_EPOCH>> {
  await awaitPeer(peer, () => !sealer.restriction, '').catch(() => {
    const { code = 'stopping', message = 'central is stopping' } = sealer.restriction ?? {}
    throw new PulseError(code, `nothing was sealed: ${message}`, 'unknown')
  })
  const root = await sealer.seal()
  const { epoch, record_count, merkle_root } = root.payload
  const publication = { record: encodeRecord(root), artifacts: [] }
  const offer = (): Promise<string | undefined> =>
    Promise.any(
      peer.neighbours.all.map(({ id }) =>
        peer.host
          .requester(id)(PUBLISH, publication)
          .then(() => `${id}`),
      ),
    ).catch(() => undefined)
  const held_by = await awaitPeer(
    peer,
    offer,
    `epoch ${epoch} is sealed, and its root spreads once a peer connects`,
  )
  return { epoch, id: root.id, record_count, merkle_root, held_by }
}

export function auditRoutes(admin: Api, sealer: EpochSealer, recheck: LogVerifier, peer: Peer): void {
  serve(admin, SEAL_EPOCH, () => sealAndHandOver(sealer, peer))
  serve(admin, RECHECK_LOG, (_request, _reply, { onProgress }) => recheck.run(onProgress))
}
