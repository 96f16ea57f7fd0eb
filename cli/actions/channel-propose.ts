import { Duration } from '../../contracts/vocabulary.ts'
import type { Visitor } from '../../dht/visitor.ts'
import { type Id, idOf } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { lastContract, type Pointer } from '../../protocols/records/pointer.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import { argument } from '../arguments.ts'
import { readBundleFolder } from '../bundle-folder.ts'
import { channelOf, visit } from '../federation.ts'
import { prettyJson, replaceFile } from '../files.ts'
import type { FederationOptions } from '../options.ts'
import type { Output } from '../output.ts'
import type { Action } from '../program.ts'
import { examine } from '../proposal.ts'
import { type PointerChange, proposePointer } from '../publishing.ts'
import { describeSuccession, requireCompatible } from '../succession.ts'

interface ProposalOptions extends FederationOptions {
  out: string
  reason?: string
  effectiveFrom?: string
  expiresIn?: string
  graceDays?: number
}

/** Writes the proposal for the change that `choose` makes of the channel as the peers hold it. */
function writeProposal(
  output: Output,
  options: ProposalOptions,
  name: string,
  choose: (visitor: Visitor) => Promise<Pick<PointerChange, 'bundle' | 'rollback'>>,
): Promise<undefined> {
  const { out, reason, graceDays, effectiveFrom: from, expiresIn } = options
  const effectiveFrom = from ? Date.parse(argument(Rfc3339, from, '--effective-from')) : undefined
  const lifetime = expiresIn ? argument(Duration, expiresIn, '--expires-in') : undefined
  return visit(options, async (visitor) => {
    const change = { ...(await choose(visitor)), reason, graceDays, effectiveFrom, lifetime }
    const proposal = await proposePointer(visitor, name, change)
    // The folder's own bundle knows its files and lines, which the published form has lost.
    const source = change.bundle && 'places' in change.bundle ? change.bundle : undefined
    const { succession } = examine(proposal, source)
    requireCompatible(succession)
    for (const line of succession ? describeSuccession(succession) : []) output.note(line)
    await replaceFile(out, prettyJson(proposal))
    const { monotonic_seq, current_contract } = proposal.payload
    output.result({
      id: idOf(proposal.payload),
      file: out,
      channel: name,
      monotonic_seq,
      current_contract,
      class: succession?.class,
    })
    output.note(`Next, the signers run: pulse sign ${out} --key KEY`)
    return undefined
  })
}

type Proposing<Options = object> = Action<ProposalOptions & Options, [string]>

const published = async (visitor: Visitor, id: Id): Promise<Pick<PointerChange, 'bundle'>> => ({
  bundle: { id, artifacts: await visitor.bundle(id) },
})

/** The pointer that a new one follows, which may still be pending. */
function tipOf(visitor: Visitor, name: string): Pointer {
  const tip = channelOf(visitor, name).history.at(-1)
  if (!tip) throw new PulseError('empty', `${name} has no pointer yet; begin with \`pulse channel propose\``)
  return tip.payload
}

/** Only `resume` and `rollback` end a halt, so that nobody lifts one without meaning to. */
function refuseHalted(visitor: Visitor, name: string): void {
  const tip = channelOf(visitor, name).history.at(-1)?.payload
  if (tip?.halt) {
    throw new PulseError(
      'halted',
      `${name} is halted (${tip.reason}); end that with \`channel resume\` or \`rollback\``,
    )
  }
}

async function readForPublishing(output: Output, folder: string): Promise<Pick<PointerChange, 'bundle'>> {
  const bundle = await readBundleFolder(folder)
  output.note('A published bundle is public and permanent. Keep secrets and coupon codes out of it.')
  return { bundle }
}

export const propose: Proposing<{ bundle: string }> = async (output, options, name) => {
  const change = await readForPublishing(output, options.bundle)
  return writeProposal(output, options, name, async (visitor) => {
    refuseHalted(visitor, name)
    return change
  })
}

export const promote: Proposing<{ from: string }> = (output, options, name) =>
  writeProposal(output, { reason: `promoted from ${options.from}`, ...options }, name, (visitor) => {
    refuseHalted(visitor, name)
    const { status, accepted } = channelOf(visitor, options.from)
    if (!accepted[0])
      throw new PulseError(status, `${options.from} is ${status}, so it has no bundle to promote`)
    return published(visitor, accepted[0])
  })

export const renew: Proposing = (output, options, name) =>
  writeProposal(output, options, name, (visitor) => {
    refuseHalted(visitor, name)
    const tip = tipOf(visitor, name)
    if (channelOf(visitor, name).pending.length > 0) {
      const message = `pointer ${tip.monotonic_seq} is pending until ${tip.effective_from}, and a renewal would overrule it`
      throw new PulseError('pending', `${message}; use \`channel propose\` to say which bundle you mean`)
    }
    return published(visitor, tip.current_contract as Id)
  })

export const rollback: Proposing<{ to?: number }> = (output, options, name) =>
  writeProposal(output, options, name, async (visitor) => {
    const { history, retired } = channelOf(visitor, name)
    const faulty = lastContract(tipOf(visitor, name))
    const bundles = history.map(({ payload }) => payload.current_contract)
    // By default, never a bundle that an earlier rollback turned away from.
    const wasRolledBack = (id: Id): boolean =>
      retired.includes(id) &&
      history.some(({ payload }) => payload.rollback && payload.previous_contract === id)
    const target = options.to
      ? bundles[options.to - 1]
      : bundles.findLast((id) => id && id !== faulty && !wasRolledBack(id))
    if (!target || target === faulty) {
      throw new PulseError(
        'no_target',
        `${name} has no such earlier bundle; see \`pulse channel log ${name}\``,
      )
    }
    return { ...(await published(visitor, target)), rollback: true }
  })

export const halt: Proposing = (output, options, name) =>
  writeProposal(output, options, name, async () => ({ bundle: null }))

export const resume: Proposing<{ bundle?: string }> = (output, options, name) =>
  writeProposal(output, options, name, (visitor) => {
    if (!tipOf(visitor, name).halt) throw new PulseError('not_halted', `${name} is not halted`)
    if (options.bundle) return readForPublishing(output, options.bundle)
    // Not `previous_contract`, which may be that of a pending pointer that the halt cancelled.
    const { history } = channelOf(visitor, name)
    const before = history.findLastIndex(({ payload }) => !payload.halt)
    const haltedAt = history[before + 1]?.payload.effective_from ?? ''
    const id = history.findLast(({ payload }) => !payload.halt && payload.effective_from <= haltedAt)?.payload
      .current_contract
    if (!id)
      throw new PulseError('no_target', `no bundle was in force on ${name} before the halt; give --bundle`)
    return published(visitor, id)
  })
