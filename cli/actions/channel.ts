import { Duration } from '../../contracts/vocabulary.ts'
import type { Visitor } from '../../dht/visitor.ts'
import { idOf } from '../../protocols/canonical.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import { argument } from '../arguments.ts'
import { readBundleFolder } from '../bundle-folder.ts'
import { channelOf, visit } from '../federation.ts'
import { prettyJson, replaceFile } from '../files.ts'
import type { FederationOptions } from '../options.ts'
import type { Output } from '../output.ts'
import type { Action } from '../program.ts'
import { type PointerChange, proposePointer } from '../publishing.ts'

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
    await replaceFile(out, prettyJson(proposal))
    const { monotonic_seq, current_contract } = proposal.payload
    output.result({ id: idOf(proposal.payload), file: out, channel: name, monotonic_seq, current_contract })
    output.note(`Next, the signers run: pulse sign ${out} --key KEY`)
    return undefined
  })
}

export const propose: Action<ProposalOptions & { bundle: string }, [string]> = async (
  output,
  options,
  name,
) => {
  const bundle = await readBundleFolder(options.bundle)
  output.note('A published bundle is public and permanent. Keep secrets and coupon codes out of it.')
  return writeProposal(output, options, name, async () => ({ bundle }))
}

export const show: Action<FederationOptions, [string]> = (output, options, name) =>
  visit(options, async (visitor) => {
    const { status, inForce, pending } = channelOf(visitor, name)
    const pointer = inForce ?? pending[0]
    const signers = pointer?.signatures.map(({ signer }) => signer)
    output.result({ channel: name, status, id: pointer?.id, ...pointer?.payload, signers })
    if (status === 'expired') output.note(`${name} expired at ${inForce?.payload.expires}`)
    if (status === 'empty') output.note(`no peer has a pointer for ${name}`)
    return status === 'expired' || status === 'empty' ? 'unknown' : undefined
  })
