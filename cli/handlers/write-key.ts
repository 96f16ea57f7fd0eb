import { text } from 'node:stream/consumers'
import {
  CREATE_WRITE_KEY,
  LIST_WRITE_KEYS,
  REVOKE_WRITE_KEY,
  type WriteKeyInfo,
  WriteKeyText,
} from '../../protocols/admin/write-keys.ts'
import { readText } from '../files/read-write.ts'
import { adminClient } from '../network/admin-client.ts'
import { argument } from '../program/arguments.ts'
import type { AdminOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'

const describe = ({ id, name, public: isPublic, created_at, revoked_at }: WriteKeyInfo): string =>
  [
    id,
    name,
    isPublic ? 'public' : 'secret',
    revoked_at ? `revoked ${revoked_at}` : `made ${created_at}`,
  ].join('  ')

export const create: CommandHandler<AdminOptions & { public?: boolean; from?: string }, [string]> = async (
  output,
  options,
  name,
) => {
  const given = options.from && (await (options.from === '-' ? text(process.stdin) : readText(options.from)))
  const write_key = given === undefined ? undefined : argument(WriteKeyText, given.trim(), '--from')
  const made = await adminClient(options).call(CREATE_WRITE_KEY, { name, public: options.public, write_key })
  output.note(`${describe(made)}\nThe gateway keeps no copy.`)
  output.result(made, made.write_key)
}

export const list: CommandHandler<AdminOptions> = async (output, options) => {
  const { write_keys } = await adminClient(options).call(LIST_WRITE_KEYS)
  for (const each of write_keys) output.result(each, describe(each))
  if (write_keys.length === 0) output.note('There is none. `pulse write-key create` makes one.')
}

export const revoke: CommandHandler<AdminOptions, [string]> = async (output, options, key) => {
  const { write_keys } = await adminClient(options).call(REVOKE_WRITE_KEY, { key })
  for (const each of write_keys) output.result(each, describe(each))
}
