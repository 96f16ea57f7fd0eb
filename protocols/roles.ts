import * as z from 'zod'

/** The read-only roles. They differ in which records they may read. */
export const READERS = ['developer', 'marketing', 'finance', 'compliance', 'sec_audit'] as const

/** What an admin token may do. `docs/guides/operators/access.md` explains each. */
export const AdminRole = z.enum([
  ...READERS,
  'support',
  'operate',
  'monitor',
  'pause',
  'issue',
  'approve',
  'erase',
  'merge',
  'rotate_salt',
  'export',
  'identify',
])
export type AdminRole = z.infer<typeof AdminRole>

/** Whoever calls the admin API. The name is that of their token, and is never given to another. */
export interface Actor {
  name: string
  roles: readonly AdminRole[]
}

const EVERY_CLASS: readonly AdminRole[] = ['developer', 'sec_audit']
const MONEY: readonly AdminRole[] = ['finance', 'compliance']
const FURTHER_READERS = new Map<string, readonly AdminRole[]>([
  ['ui_personalization', ['marketing']],
  ['outbound_communication', ['marketing', 'compliance']],
  ['data_rights', ['compliance']],
  ['billing_credit', MONEY],
  ['tier_change', [...MONEY, 'approve']],
])

/** Whether an actor may read the decisions and audit bodies of an audit class. */
export function mayRead({ roles }: Actor, auditClass: string): boolean {
  return roles.some((role) => EVERY_CLASS.includes(role) || FURTHER_READERS.get(auditClass)?.includes(role))
}

/** The audit classes that an actor may read, or `undefined` for every class that there may be. */
export function classesReadBy(actor: Actor): string[] | undefined {
  if (actor.roles.some((role) => EVERY_CLASS.includes(role))) return undefined
  return [...FURTHER_READERS.keys()].filter((auditClass) => mayRead(actor, auditClass))
}
