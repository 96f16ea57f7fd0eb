import type { IdentityOperationName, IdentityOperations } from './operations.ts'

/**
 * The operations that each part of central may call, and the reason that is logged unless it gives another.
 */
export const CALLERS = {
  ingest: {
    reason: 'ingest',
    may: [
      ...['admit', 'describe', 'marks', 'raiseTombstones', 'setContacts'],
      ...['setProfiles', 'clearProfiles', 'pruneProfiles', 'absorb'],
    ],
  },
  devices: { reason: 'device', may: ['enrol', 'find', 'setContacts'] },
  dispatch: {
    reason: 'delivery',
    may: [
      ...['find', 'resolve', 'bindKeys', 'toMarketing', 'fromMarketing'],
      ...['setContacts', 'contactsOf', 'ownersOf', 'suppress', 'sealLinks', 'profilesOf'],
    ],
  },
  // Anyone can cause these calls, so they must not use up the dispatcher's rate limit.
  links: { reason: 'link', may: ['openLinks'] },
  referrals: { reason: 'referral', may: ['issueCode', 'useCode'] },
  rights: { reason: 'request', may: ['standings', 'marks', 'holdingsOf', 'erase', 'purge', 'clearProfiles'] },
  // The LLM gateway asks which words of a prompt are identities, in order to remove them.
  llm: { reason: 'scrubbing', may: ['standings'] },
  admin: { reason: 'admin', may: ['find', 'listGenerations', 'readAccesses'] },
  rotation: {
    reason: 'rotation',
    may: ['listGenerations', 'rotateSalt', 'prepareRenamings', 'commitRenamings'],
  },
  recovery: {
    reason: 'recovery',
    may: [
      ...['standings', 'erase', 'purge', 'reserve', 'restateFacts', 'setContacts', 'absorb', 'marks'],
      ...['prepareRenamings', 'commitRenamings', 'restoredFrom', 'endRecovery'],
    ],
  },
} as const satisfies Record<string, { reason: string; may: IdentityOperationName[] }>
export type IdentityCaller = keyof typeof CALLERS

/**
 * The operations that a list of callers of version 1 does not know. For each caller, it gives the older operation
 * that stands for each of them there, so that an upgrade neither stops a caller nor undoes an operator's denial.
 */
export const LISTED_AS: {
  [C in IdentityCaller]?: { [New in IdentityOperationName]?: IdentityOperationName }
} = {
  ingest: { setProfiles: 'setContacts', clearProfiles: 'admit', pruneProfiles: 'admit', absorb: 'admit' },
  dispatch: { profilesOf: 'contactsOf' },
  rights: { clearProfiles: 'standings' },
  recovery: { absorb: 'restateFacts', marks: 'restateFacts' },
}

/** Identity mapping as one caller sees it. */
export type IdentityClient<C extends IdentityCaller> = Pick<
  IdentityOperations,
  (typeof CALLERS)[C]['may'][number]
>
export type IdentityClients = { [C in IdentityCaller]: IdentityClient<C> }

export interface IdentityCall {
  caller: IdentityCaller
  operation: string
  reason: string
  input: unknown
}

/**
 * Builds a client for each caller. `send` reaches identity mapping, in this process or in another. A call
 * with an empty list is answered without it.
 */
export function clientsOver(send: (call: IdentityCall) => Promise<unknown>): IdentityClients {
  const clients = Object.entries(CALLERS).map(([caller, { reason: usual, may }]) => {
    const methods = may.map((operation) => [
      operation,
      async (input: unknown, reason: string = usual) =>
        Array.isArray(input) && input.length === 0
          ? []
          : send({ caller: caller as IdentityCaller, operation, reason, input }),
    ])
    return [caller, Object.fromEntries(methods)]
  })
  return Object.fromEntries(clients)
}
