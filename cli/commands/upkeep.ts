import { Argument, type Command } from 'commander'
import { repeatable, withAdmin, withDatabases } from '../options.ts'
import { addCommand } from '../program.ts'

export function addUpkeepCommands(program: Command): void {
  addCommand(program, {
    usage: 'rotate',
    description: 'make new keys for central, which it uses once a registry names them',
    example: 'pulse-node rotate sealing audit --dir central',
    load: async () => (await import('../actions/node-init.ts')).rotate,
  })
    .addArgument(new Argument('<key...>', 'which keys').choices(['action', 'sealing', 'audit']))
    .requiredOption('--dir <folder>', "central's folder")

  withAdmin(
    addCommand(program, {
      usage: 'backup',
      description: "take an encrypted backup of a running node, as its config.yaml's backup section says",
      example: 'pulse-node backup --dir central',
      load: async () => (await import('../actions/admin.ts')).backup,
    }),
  )

  const restore = addCommand(program, {
    usage: 'restore <backup>',
    description: 'set up an empty folder, and empty databases, from a backup',
    example: 'pulse-node restore backups/central-… --dir central --key olga.key --key omar.key',
    load: async () => (await import('../actions/node-restore.ts')).restore,
  })
    .requiredOption('--dir <folder>', 'the new folder')
    .requiredOption('--key <file>', "an operator's key file; repeatable", repeatable)
    .option('--passphrase-file <file>', 'the passphrase of each key, in their order; repeatable', repeatable)
  withDatabases(restore)

  withAdmin(
    addCommand(program, {
      usage: 'recover',
      description:
        'let a restored central work again: replay revocations and erasures, and declare the gap to auditors',
      example: 'pulse-node recover --dir central',
      load: async () => (await import('../actions/admin.ts')).recover,
    }),
  )
    .option('--alone', 'no other node exists that could hold a later root')
    .option(
      '--without-journal',
      'the journal is gone, and with it the revocations and erasures since the backup',
    )
    .option('--own-restore', 'you restored the databases by other means')
}
