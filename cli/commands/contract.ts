import type { Command } from 'commander'
import { withFederation } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'
import { addEvolutionCommands } from './evolution.ts'

const actions = () => import('../actions/contract.ts')

export function addContractCommands(program: Command): void {
  const contract = addGroup(
    program,
    'contract',
    'check, hash and fetch bundles of contracts and rules',
    'pulse contract check configs/bundle',
  )

  addCommand(contract, {
    usage: 'hash <path...>',
    description: 'print the id of each YAML or JSON document, or bundle folder',
    example: 'pulse contract hash configs/bundle configs/bundle/telemetry.yaml',
    load: async () => (await actions()).hash,
  }).option('--canonical', 'also print the text that was hashed')

  addCommand(contract, {
    usage: 'check <dir>',
    description: 'compile a bundle and report every mistake in it',
    example: 'pulse contract check configs/bundle',
    load: async () => (await actions()).check,
  })

  addCommand(contract, {
    usage: 'lineage <dir>',
    description: 'print what each dimension, metric, cohort, rule and action is made from',
    example: 'pulse contract lineage configs/bundle',
    load: async () => (await actions()).lineage,
  })

  addEvolutionCommands(contract)

  withFederation(
    addCommand(contract, {
      usage: 'get <id>',
      description: "fetch a published document or a bundle's manifest, checked against its id",
      example: 'pulse contract get "$ID"',
      load: async () => (await import('../actions/contract-get.ts')).get,
    }),
  )
}
