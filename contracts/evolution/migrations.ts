import * as z from 'zod'
import { Id } from '../../protocols/canonical.ts'
import type { BundleDocument } from '../documents/bundle-contents.ts'
import { isMapping, type SourceNode } from '../documents/source-node.ts'
import { DottedName, FreeText, List, Mapping, Name } from '../documents/value-schemas.ts'

const MIGRATION = {
  from_contract: z.optional(Id),
  to_contract: z.optional(Id),
  steps: List.min(1, 'list at least one step'),
  reversible: z.literal(false, 'steps are never run backwards; write false, or leave this out').optional(),
  description: FreeText,
  notes: FreeText,
}

const event = DottedName
const given = z.custom((value) => value !== undefined)

const STEPS = {
  rename_field: { event, from: Name, to: Name },
  split_field: {
    event,
    from: Name,
    type: z.string(),
    to: z.array(Name).min(1, 'name a field'),
    formula: given,
  },
  fill_field: { event, field: Name, value: given },
  narrow_field: { event, field: Name },
  drop_field: { event, field: Name },
  drop_event: { event },
}

type Kind = keyof typeof STEPS

const ONE_STEP = Object.fromEntries(Object.keys(STEPS).map((kind) => [kind, Mapping.optional()]))

export type MigrationStep = {
  [K in Kind]: z.output<z.ZodObject<(typeof STEPS)[K]>> & { kind: K; node: SourceNode }
}[Kind]

/** A migration, with the ids of the contracts that it says it was written for. */
export interface ContractMigration {
  id: Id
  from: Id | undefined
  to: Id | undefined
  node: SourceNode
}

export function readMigrations(documents: readonly BundleDocument[]): {
  migrations: ContractMigration[]
  steps: MigrationStep[]
} {
  const migrations: ContractMigration[] = []
  const steps: MigrationStep[] = []
  for (const { id, node: document } of documents) {
    if (!document.read({ migration: Mapping }).migration) continue
    const node = document.at('migration')
    if (migrations.some((other) => other.id === id)) {
      node.reportAt('key')('duplicate', 'another file holds the very same migration; remove one')
      continue
    }
    const { from_contract: from, to_contract: to } = node.read(MIGRATION)
    migrations.push({ id, from, to, node })
    steps.push(...node.at('steps').items().flatMap(readStep))
  }
  return { migrations, steps }
}

function readStep(item: SourceNode): MigrationStep[] {
  const [kind, ...others] = Object.keys(isMapping(item.value) ? item.value : {}) as Kind[]
  if (!kind || others.length > 0) {
    item.report('invalid_value', `a step is exactly one of ${Object.keys(STEPS).join(', ')}`)
    return []
  }
  if (!item.read(ONE_STEP)[kind]) return []
  const node = item.at(kind)
  const step = node.ifValid(() => node.read(STEPS[kind]))
  return step ? [{ ...step, kind, node } as MigrationStep] : []
}
