import type { Bundle } from '../../../contracts/bundle.ts'
import { SCRUB_DAYS } from '../../../contracts/evolution/stored-form.ts'
import type { Peer } from '../../../dht/peer.ts'
import type { Id } from '../../../protocols/canonical.ts'
import type { Pointer } from '../../../protocols/records/pointer.ts'
import { DAY } from '../../../protocols/time.ts'
import { tookEffect } from '../../../protocols/trust/channel.ts'
import type { IdentityClients } from '../../people/identity/callers.ts'
import { handleOf } from '../../people/identity/identifiers.ts'
import { REAL, sandboxOf } from '../../people/subjects/subjects.ts'
import { DuplicateKeys } from '../features/duplicate-keys.ts'
import { type RetentionBundles, RetentionPolicy } from './policy.ts'

interface RetentionInit {
  peer: Peer
  /** The channels that central acts on. */
  channels: string[]
  identity: Pick<IdentityClients, 'ingest'>
  bundleOf(channel: string, now: number): Promise<Bundle | undefined>
  bundleNamed(id: Id): Promise<Bundle | undefined>
}

const bundlesNamedBy = (pointers: Pointer[]): Id[] => [
  ...new Set(pointers.flatMap(({ current_contract }) => current_contract ?? [])),
]

/**
 * Provides each sandbox's retention policy, which both ingest and the retention runs follow when they delete
 * an event.
 */
export class RetentionPolicies {
  readonly #policies = new Map<string, { key: string; policy: RetentionPolicy }>()
  #duplicateKeys: DuplicateKeys | undefined

  constructor(private readonly init: RetentionInit) {}

  /**
   * The secret of the duplicate keys is identity mapping's keyed hash of a fixed text, so it is the same on every
   * replica and after any restore, and is stored nowhere.
   */
  async duplicateKeys(): Promise<DuplicateKeys> {
    if (!this.#duplicateKeys) {
      const text = { handle: handleOf('0'.repeat(64)), purpose: 'duplicate keys', change_id: '' }
      const [secret] = await this.init.identity.ingest.marks([text])
      this.#duplicateKeys = await DuplicateKeys.under(Buffer.from(secret as string, 'hex'))
    }
    return this.#duplicateKeys
  }

  channelsOf(sandbox: string): string[] {
    const { peer, channels } = this.init
    return peer.channels.filter((each) => sandboxOf(each, channels) === sandbox)
  }

  /**
   * Returns a sandbox's policy. It is undefined while a bundle in force is missing, because what that bundle
   * would keep is then unknown.
   */
  async policyOf(sandbox: string, now: number): Promise<RetentionPolicy | undefined> {
    const { peer, bundleOf, bundleNamed } = this.init
    const [channels, recent]: [RetentionBundles['channels'], Id[]] = [[], []]
    for (const channel of this.channelsOf(sandbox)) {
      const state = peer.ledger.channel(channel, now)
      const bundle = await bundleOf(channel, now)
      if (state.inForce && !bundle) return undefined
      const pointers = tookEffect(
        state.history.map(({ payload }) => payload),
        now,
      )
      const history = bundlesNamedBy(pointers)
      // A halt may end in a rollback, so during one an event is deleted only if the previous bundle would
      // delete it too.
      const before = state.status === 'halted' && history.find((id) => id !== bundle?.id)
      const inForce = [bundle, before && (await bundleNamed(before))].flatMap((each) => each || [])
      channels.push({ inForce, history })
      const settled = pointers.findIndex(
        ({ effective_from }) => Date.parse(effective_from) <= now - SCRUB_DAYS * DAY,
      )
      recent.push(...(settled < 0 ? history : bundlesNamedBy(pointers.slice(0, settled + 1))))
    }
    const isAbandoned = sandbox !== REAL && channels.length === 0
    if (!isAbandoned && channels.every(({ inForce }) => inForce.length === 0)) return undefined

    const key = JSON.stringify([
      channels.map(({ inForce, history }) => [inForce.map(({ id }) => id), history]),
      recent.filter((id) => peer.artifacts.has(id)),
    ])
    const cached = this.#policies.get(sandbox)
    if (cached?.key === key) return cached.policy
    const bundles = (await Promise.all(recent.map(bundleNamed))).flatMap((each) => each ?? [])
    const policy = new RetentionPolicy(sandbox, { channels, recent: bundles, bundleNamed })
    this.#policies.set(sandbox, { key, policy })
    return policy
  }
}
