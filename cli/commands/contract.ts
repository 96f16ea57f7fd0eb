import type { Command } from 'commander'
import { flag } from '../program/flags.ts'
import { repeatable, wholeNumber, withAnalysis, withFederation } from '../program/options.ts'
import { addCommand, addGroup } from '../program/program.ts'

const actions = () => import('../handlers/contract/check.ts')

export function addContractCommands(program: Command): void {
  const contract = addGroup(
    program,
    'contract',
    'check, hash and fetch bundles of contracts and rules',
    'pulse contract check configs/bundle',
  )

  addCommand(contract, {
    usage: 'init <dir>',
    description: 'start a bundle in a new folder, from a commented example with test cases',
    example: 'pulse contract init my-bundle',
    load: async () => (await import('../handlers/contract/init.ts')).init,
  })

  addCommand(contract, {
    usage: 'infer <file...>',
    description: "draft a telemetry contract from sample messages in Segment's format; - is standard input",
    example: 'pulse contract infer samples.ndjson --bundle my-bundle',
    load: async () => (await import('../handlers/contract/infer.ts')).infer,
  })
    .option('--out <file>', 'write the draft to a new file')
    .addOption(flag('--bundle <folder>', 'write a whole bundle around it, in a new folder').conflicts('out'))
    .option('--category <name>', 'the category of the event types', 'app')
    .option('--purpose <name>', 'their purpose', 'analytics.usage')
    .option('--source <name>', 'a source that may send them; repeatable (default: billing)', repeatable)
    .option('--retention-days <days>', 'how long they are kept', wholeNumber, 90)

  addCommand(contract, {
    usage: 'hash <path...>',
    description: 'print the id of each YAML or JSON document, or bundle folder',
    example: 'pulse contract hash configs/bundle configs/bundle/telemetry.yaml',
    load: async () => (await actions()).hash,
  }).option('--canonical', 'also print the text that was hashed')

  const check = addCommand(contract, {
    usage: 'check <dir>',
    description: 'compile a bundle, analyse its rules and report every mistake in it',
    example: 'pulse contract check configs/bundle',
    load: async () => (await actions()).check,
  })
  withAnalysis(check)

  addCommand(contract, {
    usage: 'lineage <dir>',
    description: 'print what each dimension, metric, cohort, rule and action is made from',
    example: 'pulse contract lineage configs/bundle',
    load: async () => (await actions()).lineage,
  })

  withFederation(
    addCommand(contract, {
      usage: 'diff <old> <new>',
      description: 'classify each change between two bundles, each a folder or a published id',
      example: 'pulse contract diff "$ID" configs/bundle',
      load: async () => (await import('../handlers/contract/diff.ts')).diff,
    }),
  )

  withFederation(
    addCommand(contract, {
      usage: 'gen <bundle>',
      description: 'write TypeScript types, JSON Schema, SQL views, OpenAPI and the LLM tool catalog',
      example: 'pulse contract gen configs/bundle --out generated',
      load: async () => (await import('../handlers/contract/gen.ts')).gen,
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

  withFederation(
    addCommand(contract, {
      usage: 'get <id>',
      description: "fetch a published document or a bundle's manifest, checked against its id",
      example: 'pulse contract get "$ID"',
      load: async () => (await import('../handlers/contract/get.ts')).get,
    }).option('--out <folder>', 'write a whole bundle here as editable YAML, with the same id'),
  )
}
