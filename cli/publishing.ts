import type { Visitor } from '../dht/visitor.ts'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { PUBLISH } from '../protocols/exchanges/records.ts'
import type { Artifacts } from '../protocols/manifest.ts'
import { parse } from '../protocols/parse.ts'
import { chainOf, describeRecord, positionOf } from '../protocols/records/any.ts'
import { DEFAULT_LIFETIME_DAYS, lastContract, Pointer } from '../protocols/records/pointer.ts'
import { encodeRecord, type Signed } from '../protocols/records/signed.ts'
import { DAY, instant } from '../protocols/time.ts'
import { channelOf } from './federation.ts'
import { examine, type Proposal, proposalOf } from './proposal.ts'

export interface PointerChange {
  /** Null halts the channel. */
  bundle: { id: Id; artifacts: Artifacts } | null
  rollback?: boolean
  reason?: string
  effectiveFrom?: number
  lifetime?: number
  graceDays?: number
}

/** A proposal for the pointer after the channel's highest. */
export async function proposePointer(
  visitor: Visitor,
  channel: string,
  change: PointerChange,
): Promise<Proposal & Signed<Pointer>> {
  const { bundle, effectiveFrom = Date.now(), lifetime = DEFAULT_LIFETIME_DAYS * DAY } = change
  const previous = channelOf(visitor, channel).history.at(-1)
  const replaced = lastContract(previous?.payload)
  const draft = {
    type: 'pointer',
    version: 1,
    network: visitor.ledger.network,
    channel,
    monotonic_seq: (previous?.payload.monotonic_seq ?? 0) + 1,
    previous_hash: previous?.id ?? null,
    current_contract: bundle?.id ?? null,
    previous_contract: replaced,
    effective_from: instant(effectiveFrom),
    expires: bundle ? instant(effectiveFrom + lifetime) : null,
    grace_days: change.graceDays,
    halt: bundle === null,
    rollback: change.rollback ?? false,
    reason: change.reason,
  }
  // A halt shows no difference, so it needs no bundle and cannot be held up by a missing one.
  const old = bundle && replaced && replaced !== bundle.id ? [await visitor.bundle(replaced)] : []
  const bundles = bundle ? [bundle.artifacts, ...old] : []
  return proposalOf(parse(Pointer, draft, 'the pointer'), visitor.ledger, {
    previous: previous?.payload,
    bundles,
  })
}

/** Hands a signed proposal to the visitor's peers, and returns how many of them stored it. */
export async function publishProposal(
  visitor: Visitor,
  proposal: Proposal,
): Promise<{ id: Id; stored_by: number }> {
  const { ledger, host, peers } = visitor
  const { bundle, network } = examine(proposal)
  const { payload, signatures } = proposal
  if (network !== ledger.network)
    throw new PulseError('foreign', `the proposal is for the network ${network}`)

  const verdict = ledger.judge({ payload, signatures })
  const chain = ledger.chain(chainOf(payload))
  const [position, height] = [positionOf(payload), chain?.height ?? 0]
  const isHeld = verdict.status !== 'refused' && chain?.get(verdict.record.id) !== undefined
  if (height > position || (height === position && !isHeld)) {
    const message = `${describeRecord(payload)} was overtaken: the network is at ${height}. Propose it again`
    throw new PulseError('overtaken', message)
  }
  if (verdict.status === 'refused') {
    throw new PulseError(verdict.code, verdict.message, verdict.code === 'unlinked' ? 'unknown' : 'no')
  }
  if (payload.type === 'pointer' && payload.expires && Date.parse(payload.expires) <= Date.now()) {
    throw new PulseError(
      'expired',
      `${describeRecord(payload)} expired at ${payload.expires}. Propose it again`,
    )
  }

  const publication = {
    record: encodeRecord(verdict.record),
    artifacts: [...(bundle?.artifacts.values() ?? [])],
  }
  const answers = await Promise.allSettled(peers.map((peer) => host.asker(peer)(PUBLISH, publication)))
  const stored_by = answers.filter(
    (each) => each.status === 'fulfilled' && each.value === verdict.record.id,
  ).length
  if (stored_by === 0) {
    throw (
      answers.find((each) => each.status === 'rejected')?.reason ??
      new PulseError('not_stored', 'no peer stored it', 'unknown')
    )
  }
  return { id: verdict.record.id, stored_by }
}
