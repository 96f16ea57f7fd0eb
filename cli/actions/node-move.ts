import { existsSync } from 'node:fs'
import { rename, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { openDatabase } from '../../central/db/open.ts'
import type { Schema } from '../../central/db/schema.ts'
import { identitySchema } from '../../central/identity/tables.ts'
import { copyDatabase } from '../../central/move.ts'
import { SCHEMAS } from '../../central/schemas.ts'
import { openStore } from '../../daemon/node.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import { wrongUsage } from '../arguments.ts'
import { readText } from '../bundle-folder.ts'
import { PRIVATE, replaceFile } from '../files.ts'
import { parseConfig, withEnvironment, withSettings } from '../node-config.ts'
import { type NodeFlags, settingsOf } from '../node-flags.ts'
import { NodeFolder } from '../node-folder.ts'
import type { Action } from '../program.ts'

type Options = Pick<NodeFlags, 'dir' | 'database' | 'identityDatabase'> & { keep?: boolean }

const PARTS = [
  { name: 'central', what: "central's database", setting: 'database', schemas: SCHEMAS },
  {
    name: 'identity',
    what: "identity mapping's database",
    setting: 'identity_database',
    schemas: [identitySchema],
  },
] as const

async function copy(file: string, url: string, schemas: Schema[], what: string): Promise<number> {
  const [from, to] = [await openDatabase(undefined, file), await openDatabase(url, file)]
  try {
    return await copyDatabase(from, to, schemas, what)
  } catch (error) {
    if (error instanceof PulseError) throw error
    const message = `cannot copy ${what}: ${messageOf(error) || String(error)}. The SQLite files are untouched`
    throw new PulseError('database', message, 'unknown')
  } finally {
    await Promise.all([from.close(), to.close()])
  }
}

export const move: Action<Options> = async (output, options) => {
  const folder = new NodeFolder(options.dir)
  const saved = await readText(folder.config)
  if (parseConfig(folder.config, saved).profile !== 'central')
    throw wrongUsage(`${folder.dir} is not central's folder`)
  const text = withSettings(saved, settingsOf(options, 'central'))
  const { central } = withEnvironment(parseConfig(folder.config, text))

  const parts = PARTS.map((part) => ({ ...part, file: join(folder.dir, `${part.name}.sqlite`) })).filter(
    ({ file }) => existsSync(file),
  )
  if (parts.length === 0) throw new PulseError('nothing_to_move', `${folder.dir} holds no SQLite database`)
  for (const { setting, what } of parts) {
    const [flag, variable] = [`--${setting.replace('_', '-')}`, `PULSE_${setting.toUpperCase()}`]
    if (!central[setting]) throw wrongUsage(`give a PostgreSQL URL for ${what} with ${flag} or ${variable}`)
  }
  if (central.database === central.identity_database)
    throw wrongUsage('identity mapping needs a database of its own; give it another URL')

  // Holding the store's lock proves that central is stopped, and keeps it so.
  const store = await openStore(folder.dir)
  try {
    const rows: Record<string, number> = {}
    for (const { name, file, setting, schemas, what } of parts) {
      output.note(`Copying ${what}, then comparing every row.`)
      rows[`${name}_rows`] = await copy(file, central[setting] as string, [...schemas], what)
    }
    if (text !== saved) await replaceFile(folder.config, text, PRIVATE)
    // No later erasure would reach the old files, and a start without the URLs would go on from them.
    for (const { file } of parts) await (options.keep ? rename(file, `${file}.moved`) : rm(file))
    output.result({ dir: folder.dir, ...rows })
  } finally {
    await store.close()
  }
  if (options.keep) output.note('Delete the *.sqlite.moved files soon: no erasure reaches them.')
  output.note(`Next: pulse-node start --dir ${folder.dir}`)
}
