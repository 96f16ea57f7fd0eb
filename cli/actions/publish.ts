import { mergeCopies } from '../../contracts/proposals/proposal.ts'
import { PulseError } from '../../protocols/errors.ts'
import { visit } from '../federation.ts'
import type { FederationOptions } from '../options.ts'
import type { Action } from '../program.ts'
import { readProposal } from '../signing/proposal-file.ts'
import { publishProposal } from '../signing/publishing.ts'

export const publish: Action<
  FederationOptions & { allowVoid?: boolean; rival?: boolean },
  [string[]]
> = async (output, options, files) => {
  const proposal = mergeCopies(await Promise.all(files.map(readProposal)), files)
  if (!proposal.payload.network) {
    throw new PulseError(
      'genesis',
      'the first registry is not published; give it to pulse-node start --genesis',
    )
  }
  output.result(await visit(options, (visitor) => publishProposal(visitor, proposal, options)))
}
