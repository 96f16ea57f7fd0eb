import { hash } from 'node:crypto'
import { DAY } from '../../../protocols/time.ts'
import type { Partitioning } from '../../storage/db/partitions.ts'

// The events of one retention group share a sandbox, a type and a contract, and so expire in the order of their
// times. A group is a number, so that the index on it stays small. Its leading digits are a tier, which keeps
// events of very different lifetimes in different partitions.

/** The longest lifetime in each tier, in days, and how many days each of its partitions spans. */
const TIERS = [
  { upToDays: 31, partitionDays: 7 },
  { upToDays: 124, partitionDays: 28 },
  { upToDays: 496, partitionDays: 91 },
  { upToDays: Infinity, partitionDays: 364 },
] as const

export const GROUPS_IN_TIER = 2 ** 45

export const EVENT_PARTITIONS: Partitioning = {
  table: 'events',
  serialColumn: 'position',
  tierColumn: 'retention_group',
  tierSize: GROUPS_IN_TIER,
  timeColumn: 'emitted_at',
  periods: TIERS.map(({ partitionDays }) => partitionDays * DAY),
}

/** The part of a group's number that does not depend on its tier. */
export const groupHash = (sandbox: string, storedType: string, contract: string): number =>
  hash('sha256', JSON.stringify([sandbox, storedType, contract]), 'buffer').readUIntBE(0, 6) % GROUPS_IN_TIER

/** The first group of the tier for events that are expected to be kept for some days. */
export function tierStart(days: number): number {
  let tier = 0
  while (days > (TIERS[tier]?.upToDays as number)) tier++
  return tier * GROUPS_IN_TIER
}

/** Numbers the groups of one sandbox. */
export class RetentionGroups {
  readonly #hashes = new Map<string, Map<string, number>>()

  constructor(private readonly sandbox: string) {}

  of(storedType: string, contract: string, days: number): number {
    let types = this.#hashes.get(contract)
    if (!types) {
      types = new Map()
      this.#hashes.set(contract, types)
    }
    if (!types.has(storedType)) types.set(storedType, groupHash(this.sandbox, storedType, contract))
    return tierStart(days) + (types.get(storedType) as number)
  }
}
