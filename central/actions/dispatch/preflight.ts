import type { ActionType } from '../../../contracts/actions/read.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { namesOf } from '../../../contracts/evolution/aliases.ts'
import type { Purpose } from '../../../contracts/privacy/purposes.ts'
import type { BackgroundContext } from '../../decisions/engine/scheduler.ts'
import type { ActionOutcome, LockedAction } from './changes.ts'

/** The bundles in force on the channels that central acts on. */
export interface BundlesInForce {
  bundles: Bundle[]
  /** Bundles that were rolled back, or superseded long ago, and that none of the channels accepts. */
  retired: string[]
}

type Sources = Pick<BackgroundContext, 'peer' | 'channels' | 'bundleOf' | 'mayAct' | 'clock'>

export function haltedChannel({ peer, channels, clock }: Sources): string | undefined {
  return channels.find((name) => peer.ledger.channel(name, clock()).status === 'halted')
}

export const maySend = (sources: Sources): boolean => sources.mayAct() && !haltedChannel(sources)

/**
 * Returns the bundles in force. Returns nothing while one of them is unavailable, because it may require more
 * consent than its predecessor.
 */
export async function bundlesInForceOf({
  peer,
  channels,
  bundleOf,
  clock,
}: Sources): Promise<BundlesInForce | undefined> {
  const result: BundlesInForce = { bundles: [], retired: [] }
  const open: string[] = []
  for (const name of channels) {
    const { inForce, accepted, retired } = peer.ledger.channel(name, clock())
    if (!inForce) continue
    const bundle = await bundleOf(name, clock())
    if (!bundle) return undefined
    result.bundles.push(bundle)
    result.retired.push(...retired)
    open.push(...accepted)
  }
  result.retired = result.retired.filter((id) => !open.includes(id))
  return result.bundles.length > 0 ? result : undefined
}

const currentTypes = ({ row }: LockedAction, bundles: Bundle[]): ActionType[] =>
  bundles
    .flatMap(({ actions }) => [...actions.values()])
    .filter((action) => namesOf(action).includes(row.action_type))

/**
 * Whether an action lacks an approval that it needs. A newer bundle may have added that need since the
 * decision.
 */
export const lacksApproval = (locked: LockedAction, { bundles }: BundlesInForce): boolean =>
  locked.row.approved_by === null &&
  currentTypes(locked, bundles).some((action) => action.requiresHumanApproval)

/**
 * Whether the person consents to the purpose under which the action was decided, and to any that it has come
 * to need since.
 */
function hasConsent(locked: LockedAction, bundles: Bundle[]): boolean {
  const { row, subject } = locked
  const current = currentTypes(locked, bundles)
  const needed = [
    ...(row.purpose?.split(' ') ?? []),
    ...current.map(({ requiresConsent }) => requiresConsent),
  ]
  return needed.every((name) => {
    if (!name) return true
    const declared = bundles.flatMap(({ purposes }) => purposes.get(name) ?? [])
    const defaultGranted = declared.length > 0 && declared.every((each) => each.defaultGranted)
    return subject.consent.holds({ name, defaultGranted } as Purpose)
  })
}

/**
 * Returns how and why an action ends if it must not be sent. One that an operator might still want sent
 * becomes a dead letter.
 */
export function reasonNotToSend(
  locked: LockedAction,
  { bundles, retired }: BundlesInForce,
  maxAgeMs: number,
  now: number,
): [ActionOutcome, reason: string] | undefined {
  const { expires_at, ready_at, contract_id, exempted_by } = locked.row
  if (!hasConsent(locked, bundles)) return ['withdrawn', 'consent_revoked_meanwhile']
  if (expires_at !== null && now >= expires_at) return ['expired', 'expires_at']
  if (now - ready_at > maxAgeMs) return ['failed', 'too_old']
  if (exempted_by === null && retired.includes(contract_id)) return ['failed', 'contract_retired']
  return undefined
}
