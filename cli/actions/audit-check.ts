import * as z from 'zod'
import { checkReceipt } from '../../protocols/audit/receipt.ts'
import { networkOf } from '../arguments.ts'
import { readJsonFile } from '../files.ts'
import type { FederationOptions } from '../options.ts'
import type { Action } from '../program.ts'

export const check: Action<FederationOptions, [string]> = async (output, options, file) => {
  const network = networkOf(options)
  const checked = checkReceipt(await readJsonFile(z.unknown(), file), network)
  output.result(checked)
  output.note(`The receipt holds as of registry ${checked.as_of_registry}. A file cannot know of later ones.`)
}
