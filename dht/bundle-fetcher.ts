import type { PeerId } from '@libp2p/interface'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { pause, SECOND } from '../protocols/time.ts'
import type { Ledger } from '../protocols/trust/ledger.ts'
import { type ArtifactSource, fromPeer } from './artifact-store.ts'
import { type Host, REQUEST_TIMEOUT, within } from './host.ts'
import { providersOf } from './kademlia.ts'

/** A peer gets this long to itself before the next is asked too, so a silent one delays little. */
const HEAD_START = SECOND / 2

/** Every bundle that valid pointers of the channels name, newest first. */
export function bundlesNamed(ledger: Ledger, channels: string[], now: number): Id[] {
  const pointers = channels.flatMap((name) => ledger.channel(name, now).history.toReversed())
  return [...new Set(pointers.flatMap(({ payload }) => payload.current_contract ?? []))]
}

/** Tries `fetch` on the given peers, then on those that the DHT lists as providers of `id`. */
export async function fromAnyPeer<T>(
  host: Host,
  peers: PeerId[],
  id: Id,
  fetch: (source: ArtifactSource) => Promise<T>,
): Promise<T> {
  const found = new AbortController()
  const attempts: Promise<T>[] = []
  const attempt = async (peer: PeerId): Promise<void> => {
    const result = fetch(fromPeer(host.asker(peer)))
    attempts.push(result)
    await Promise.race([result.then(() => found.abort()).catch(() => {}), pause(HEAD_START, found.signal)])
  }
  const search = async (signal: AbortSignal): Promise<void> => {
    for await (const { id: peer, multiaddrs } of providersOf(host.dht, id, signal)) {
      if (found.signal.aborted) return
      if (peer.equals(host.libp2p.peerId) || peers.some((tried) => tried.equals(peer))) continue
      await host.libp2p.peerStore.merge(peer, { multiaddrs })
      await attempt(peer)
    }
  }

  for (const peer of peers) if (!found.signal.aborted) await attempt(peer)
  // A search that fails leaves the attempts so far to decide.
  if (!found.signal.aborted) await within(REQUEST_TIMEOUT, host.signal, search).catch(() => {})
  return Promise.any(attempts).catch(() => {
    throw new PulseError('artifact_missing', `no peer supplied ${id}`, 'unknown')
  })
}
