import type { Command } from 'commander'
import { withAdmin, withFederation, withNetwork } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'

const actions = () => import('../actions/audit.ts')

export function addAuditCommands(program: Command): void {
  const audit = addGroup(
    program,
    'audit',
    'seal and verify the log of decisions',
    'pulse audit verify --deep',
  )

  withAdmin(
    addCommand(audit, {
      usage: 'seal',
      description: 'close the epoch now, and return once a peer holds its root',
      example: 'pulse audit seal --dir central',
      load: async () => (await import('../actions/admin.ts')).seal,
    }),
  )

  withFederation(
    addCommand(audit, {
      usage: 'verify',
      description: 'check that the chain of roots is signed, gapless and current',
      example: 'pulse audit verify --deep',
      load: async () => (await actions()).verify,
    }),
  ).option('--deep', 'also fetch the headers and recompute every root')

  withFederation(
    addCommand(audit, {
      usage: 'prove <decision>',
      description: 'fetch and verify a receipt for a decision',
      example: 'pulse audit prove 01JZ8Q6V3W4N5X7Y9A2B3C4D5E --out receipt.json',
      load: async () => (await actions()).prove,
    }),
  ).requiredOption('--out <file>', 'where to write the receipt')

  withNetwork(
    addCommand(audit, {
      usage: 'check <file>',
      description: 'verify a receipt offline',
      example: 'pulse audit check receipt.json --network "$NETWORK"',
      load: async () => (await import('../actions/audit-check.ts')).check,
    }),
  )
}
