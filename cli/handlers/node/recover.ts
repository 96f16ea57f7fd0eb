import { openStore } from '../../../daemon/storage/store.ts'
import { RECOVER } from '../../../protocols/admin/node.ts'
import type { PulseError } from '../../../protocols/errors.ts'
import { readText } from '../../files/read-write.ts'
import { adminClient } from '../../network/admin-client.ts'
import { parseConfig, withEnvironment } from '../../node/config.ts'
import { NodeFolder } from '../../node/folder.ts'
import { wrongUsage } from '../../program/arguments.ts'
import type { AdminOptions } from '../../program/options.ts'
import type { CommandHandler } from '../../program/program.ts'
import { withProgress } from '../../terminal/progress.ts'
import { isIdentity } from './by-profile.ts'

type Options = AdminOptions & { alone?: boolean; withoutJournal?: boolean; ownRestore?: boolean }

/** Central refuses to start on two databases that do not match, until it is told that they were put back. */
async function allowStart({ dir, config: file }: NodeFolder): Promise<void> {
  if (await isIdentity({ dir }))
    throw wrongUsage(`${dir} holds identity mapping; start it, and recover central`)
  const { profile, central } = withEnvironment(parseConfig(file, await readText(file)))
  if (profile !== 'central') throw wrongUsage(`${dir} holds an edge, which has no database`)
  // Holding the store's lock proves that the node is stopped, and keeps it so.
  const store = await openStore(dir)
  await (await import('../../../central/storage/backup.ts'))
    .markRestored(dir, central)
    .finally(() => store.close())
}

export const recover: CommandHandler<Options> = async (output, options) => {
  const { dir, alone, withoutJournal: without_journal, ownRestore: own_restore } = options
  try {
    const assurances = { alone, without_journal, own_restore }
    output.result(
      await withProgress(output, (progress) => adminClient(options).call(RECOVER, assurances, progress)),
    )
    return undefined
  } catch (error) {
    const folder = new NodeFolder(dir ?? '')
    if ((error as PulseError).code !== 'not_running' || !own_restore || !folder.isSetUp) throw error
    await allowStart(folder)
    output.note(
      `Central will now start on these databases, and wait. Next: pulse-node start --dir ${dir}, and while it runs, this command again.`,
    )
    return 'unknown'
  }
}
