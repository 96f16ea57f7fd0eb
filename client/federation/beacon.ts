import type { Multiaddr } from '@multiformats/multiaddr'
import { multiaddrToUri } from '@multiformats/multiaddr-to-uri'
import { encodeCbor } from '#primitives'
import { isWebSocket } from '../../dht/transports/websockets.ts'
import { seal } from '../../protocols/crypto/sealing.ts'
import type { SealedBatch } from '../../protocols/exchanges/delivery.ts'
import type { Beacon, Connection, OutgoingBatch, TransportContext } from '../core/sending/transport.ts'
import { KeepalivePoster } from '../core/unload/keepalive.ts'
import type { TrustStore } from './trust-store.ts'

const KEY = 'trust/relay'

/**
 * Sends a beacon to a relay as an ordinary sealed batch. A browser flushes a socket before closing it, so the
 * open connection is used if there is one. Otherwise the batch is posted to the relay that was last chosen.
 */
export class RelayBeacon implements Beacon {
  /** The newest connection, while it is open. */
  connection: Connection | undefined
  readonly #keepalive = new KeepalivePoster()
  #trust: TrustStore | undefined
  #url: string | undefined

  constructor(
    private readonly context: TransportContext,
    private readonly stopping: AbortSignal,
  ) {}

  async load(trust: TrustStore): Promise<void> {
    this.#trust = trust
    this.#url = await this.context.store.get(KEY)
  }

  async remember(relay: Multiaddr): Promise<void> {
    const url = isWebSocket(relay) ? multiaddrToUri(relay).replace(/^ws/, 'http') : this.#url
    if (url === this.#url) return
    this.#url = url
    await this.context.store.write([[KEY, url]]).catch(() => {})
  }

  /**
   * The keepalive limit also serves for a stream: it is well within the first window, beyond which a write
   * would wait for the node.
   */
  remainingBytes(): number {
    return this.#keepalive.remainingBytes
  }

  send(batch: OutgoingBatch): void {
    ;(this.connection?.deliver(batch, this.stopping) ?? this.#post(batch)).catch(() => {})
  }

  async #post({ contract_id, lane, sequence, sign }: OutgoingBatch): Promise<void> {
    const sealed_for = this.#trust?.ledger.registry?.central.sealing_key
    if (!sealed_for || !this.#url) return
    const { sealed } = await seal(sealed_for, sign(false))
    const batch: SealedBatch = {
      channel: this.context.channel,
      contract_id,
      lane,
      sequence,
      sealed_for,
      sealed,
    }
    await this.#keepalive.post(this.#url, encodeCbor(batch), { mode: 'no-cors' })
  }
}
