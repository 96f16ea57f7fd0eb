import type { Bundle } from '../../contracts/bundle.ts'
import { loadBundle } from '../../contracts/compile.ts'
import { fetchBundle } from '../../dht/bundles/artifact-store.ts'
import type { Peer } from '../../dht/peer.ts'
import type { Id } from '../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import { lastContract } from '../../protocols/records/pointer.ts'
import type { Clock } from '../../protocols/time.ts'

/** The bundle that maps a gateway's messages: the one in force, or during a halt the one before it. */
export class CurrentBundle {
  #last: { id: Id; compiled: Promise<Bundle> } | undefined

  constructor(
    private readonly peer: Peer,
    private readonly channel: string,
    private readonly clock: Clock,
  ) {}

  /**
   * Rejects if the node lacks the bundle. An older one is no substitute, since it may keep a field that the signers
   * have since marked personal.
   */
  async get(): Promise<Bundle> {
    const { ledger, artifacts } = this.peer
    const id = lastContract(ledger.channel(this.channel, this.clock()).inForce?.payload)
    if (!id) throw new PulseError('no_contract', `${this.channel} has no bundle in force yet`, 'unknown')
    if (!artifacts.has(id))
      throw new PulseError(
        'bundle_missing',
        `this node has not fetched the bundle of ${this.channel} yet`,
        'unknown',
      )
    if (this.#last?.id !== id) {
      const compiled = fetchBundle(id, artifacts.read)
        .then((documents) => loadBundle(id, documents))
        .catch((error: unknown) => {
          const message = `this node cannot run the bundle ${id}: ${messageOf(error).slice(0, 500)}`
          throw new PulseError('bundle_unusable', message, 'unknown')
        })
      this.#last = { id, compiled }
    }
    return this.#last.compiled
  }
}
