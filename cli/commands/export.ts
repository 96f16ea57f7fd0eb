import type { Command } from 'commander'
import { flag } from '../program/flags.ts'
import { withAdmin } from '../program/options.ts'
import { addCommand, addGroup } from '../program/program.ts'

export function addExportCommands(program: Command): void {
  const exampleOf = (kind: string): string =>
    `pulse export ${kind} --cursor-file ${kind}.cursor --out ${kind}.ndjson --dir central`
  const group = addGroup(program, 'export', 'copy events and decisions to a warehouse', exampleOf('events'))
  for (const kind of ['events', 'decisions'] as const) {
    withAdmin(
      addCommand(group, {
        usage: kind,
        description: `write all ${kind} as NDJSON, or what was added and deleted since a cursor`,
        example: exampleOf(kind),
        load: async () => (await import('../handlers/export.ts')).exportOf(kind),
      }),
    )
      .option('--cursor <cursor>', 'go on from the cursor in the last line of an earlier export')
      .addOption(
        flag(
          '--cursor-file <file>',
          'read the cursor here if the file exists, and store the next one once the export is complete',
        ).conflicts('cursor'),
      )
      .option('--csv', 'write CSV, which is also the default for an --out that ends in .csv')
      .option('--out <file>', 'write to a new file that only you can read')
  }
}
