import { stringify } from 'yaml'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { Id } from '../../protocols/canonical.ts'
import { argument } from '../arguments.ts'
import { visit } from '../federation.ts'
import type { FederationOptions } from '../options.ts'
import type { Action } from '../program.ts'

/** Prints the document itself, so that `contract hash` of the output gives the id back. */
export const get: Action<FederationOptions, [string]> = async (output, options, text) => {
  const id = argument(Id, text, 'ID')
  const document = JSON.parse(fromUtf8(await visit(options, (visitor) => visitor.artifact(id))))
  output.result(document, stringify(document, { lineWidth: 0, blockQuote: false }).trimEnd())
}
