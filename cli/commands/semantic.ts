import type { Command } from 'commander'
import { withAdmin, withCentral } from '../program/options.ts'
import { addCommand, addGroup } from '../program/program.ts'

function addList(group: Command, what: string, action: 'listMetrics' | 'listCohorts'): void {
  withCentral(
    addCommand(group, {
      usage: 'list',
      description: `work out and print ${what}`,
      example: `pulse ${group.name()} list --dir central`,
      load: async () => (await import('../handlers/semantic.ts'))[action],
    }),
  )
}

function addBackfill(group: Command): void {
  withAdmin(
    addCommand(group, {
      usage: 'backfill',
      description: 'wait until everyone has the totals of a new or changed metric',
      example: 'pulse metric backfill --dir central',
      load: async () => (await import('../handlers/backfill.ts')).backfill,
    }),
  ).option('--cancel', 'stop it, so that each person gets their totals with their next event')
}

export function addSemanticCommands(program: Command): void {
  const values = 'the value of each global metric'
  const metric = addGroup(program, 'metric', `see ${values}`, 'pulse metric list --dir central')
  addList(metric, values, 'listMetrics')
  addBackfill(metric)

  const cohort = addGroup(program, 'cohort', 'see who is in each cohort', 'pulse cohort list --dir central')
  addList(cohort, 'the size of each cohort', 'listCohorts')

  withCentral(
    addCommand(cohort, {
      usage: 'members <name>',
      description: "print the pseudonyms of a cohort's members, or their identities",
      example: 'pulse cohort members lapsed --identities --reason "spring letter" --dir central',
      load: async () => (await import('../handlers/export.ts')).listMembers,
    }),
  )
    .option('--identities', 'print identities in place of pseudonyms; this takes the role identify')
    .option('--reason <text>', 'why you need the identities, for the audit log')
    .option('--purpose <name>', 'only the members who consent to this purpose')
    .option('--csv', 'write CSV, which is also the default for an --out that ends in .csv')
    .option('--out <file>', 'write to a new file that only you can read')

  withCentral(
    addCommand(cohort, {
      usage: 'resync <name>',
      description: "send all of a synced cohort's members to its webhook again",
      example: 'pulse cohort resync lapsed --dir central',
      load: async () => (await import('../handlers/export.ts')).resync,
    }),
  )
}
