import { newSeed } from '../../protocols/crypto/keys.ts'
import { NamedKey } from '../../protocols/records/registry.ts'
import { argument, wrongUsage } from '../arguments.ts'
import { createFile, PRIVATE, prettyJson } from '../files.ts'
import { type KeyFile, keyFileFor, nameFromPath, readKeyFile } from '../key-file.ts'
import type { Action } from '../program.ts'
import { readPassphrase } from '../prompts.ts'

const summary = ({ name, public_key, secret }: KeyFile): object => ({
  name,
  public_key,
  encrypted: typeof secret !== 'string',
})

interface NewOptions {
  out?: string
  name?: string
  passphrase: boolean
  passphraseFile?: string
}

export const create: Action<NewOptions, [string?]> = async (output, options, file = options.out) => {
  if (!file) throw wrongUsage('name the file to write: pulse key new alice.key')
  const name = argument(NamedKey.shape.name, options.name ?? nameFromPath(file), '--name')
  const source = {
    file: options.passphraseFile,
    variable: 'PULSE_PASSPHRASE',
    prompt: 'New passphrase',
    isNew: true,
  }
  const key = keyFileFor(name, newSeed(), options.passphrase ? await readPassphrase(source) : undefined)
  await createFile(file, prettyJson(key), PRIVATE)
  output.result({ file, ...summary(key) })
}

export const show: Action<object, [string]> = async (output, _options, file) => {
  output.result(summary(await readKeyFile(file)))
}
