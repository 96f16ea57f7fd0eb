import type { Command } from 'commander'
import { repeatable, withFederation } from '../options.ts'
import { addCommand } from '../program.ts'

export function addEvolutionCommands(contract: Command): void {
  withFederation(
    addCommand(contract, {
      usage: 'diff <old> <new>',
      description: 'class each change between two bundles, each a folder or a published id',
      example: 'pulse contract diff "$ID" configs/bundle',
      load: async () => (await import('../actions/contract-diff.ts')).diff,
    }),
  )

  withFederation(
    addCommand(contract, {
      usage: 'gen <bundle>',
      description: 'write TypeScript types, JSON Schema, SQL views, OpenAPI and the LLM tool catalog',
      example: 'pulse contract gen configs/bundle --out generated',
      load: async () => (await import('../actions/contract-gen.ts')).gen,
    }),
  )
    .option('--out <folder>', 'where to write', 'generated')
    .option(
      '--only <targets>',
      'some of typescript, json-schema, sqlite, postgres, openapi, tools',
      repeatable,
    )
    .option('--permit <side-effects>', 'also list the actions with these side effects as tools', repeatable)
    .option('--check', 'write nothing, and exit 1 if a file is missing or out of date')
}
