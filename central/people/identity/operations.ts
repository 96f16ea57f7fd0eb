import * as z from 'zod'
import { Absorption, absorb } from './absorb.ts'
import { AccessQuery, readAccesses } from './access-log.ts'
import {
  Address,
  ContactChange,
  contactsOf,
  ownersOf,
  Suppression,
  setContacts,
  suppress,
} from './contacts.ts'
import { Applicant, admit, Enrolment, enrol, find, Reservation, reserve, standings } from './enrolment.ts'
import { JournalFact } from './facts.ts'
import { commitRenamings, listGenerations, prepareRenamings, Renamed, rotateSalt } from './generations.ts'
import { Person, SubjectId } from './identifiers.ts'
import { LinkRequest, openLinks, sealLinks } from './links.ts'
import { Erasure, erase, identityDataOf, raiseTombstones } from './personal-data.ts'
import {
  clearProfiles,
  ProfileChange,
  ProfileClearance,
  ProfileRequest,
  profilesOf,
  pruneProfiles,
  setProfiles,
  ValueName,
} from './profiles.ts'
import { CodeRequest, CodeUse, issueCode, useCode } from './referrals.ts'
import { replayFacts } from './replay-facts.ts'
import {
  bindKeys,
  describe,
  fromMarketing,
  KeyToBind,
  Revocation,
  resolve,
  revocationDigests,
  toMarketing,
} from './resolution.ts'
import { endRecovery, restoredFrom } from './restores.ts'
import type { OperationContext } from './store.ts'
import { Tombstone } from './tombstones.ts'

export interface IdentityOperation<Input, Output> {
  input: z.ZodType<Input>
  run(store: OperationContext, input: Input): Promise<Output>
}

const operation = <Input, Output>(
  input: z.ZodType<Input>,
  run: (store: OperationContext, input: Input) => Promise<Output>,
): IdentityOperation<Input, Output> => ({ input, run })

const Subjects = z.array(SubjectId)

/** The operations of identity mapping. Each takes and returns JSON, and runs in one transaction. */
export const OPERATIONS = {
  admit: operation(z.array(Applicant), admit),
  enrol: operation(Enrolment, enrol),
  find: operation(z.array(Person), find),
  standings: operation(z.array(Person), standings),
  describe: operation(Subjects, describe),
  resolve: operation(Subjects, resolve),
  bindKeys: operation(z.array(KeyToBind), bindKeys),
  marks: operation(z.array(Revocation), revocationDigests),
  toMarketing: operation(Subjects, toMarketing),
  fromMarketing: operation(z.array(z.string().max(128)), fromMarketing),

  setContacts: operation(z.array(ContactChange), setContacts),
  contactsOf: operation(Subjects, contactsOf),
  ownersOf: operation(z.array(Address), ownersOf),
  sealLinks: operation(z.array(LinkRequest), sealLinks),
  openLinks: operation(z.array(z.string()), openLinks),
  suppress: operation(z.array(Suppression), suppress),

  setProfiles: operation(z.array(ProfileChange), setProfiles),
  clearProfiles: operation(z.array(ProfileClearance), clearProfiles),
  pruneProfiles: operation(z.strictObject({ keep: z.array(ValueName) }), pruneProfiles),
  profilesOf: operation(z.array(ProfileRequest), profilesOf),

  issueCode: operation(CodeRequest, issueCode),
  useCode: operation(CodeUse, useCode),
  absorb: operation(z.array(Absorption), absorb),

  holdingsOf: operation(SubjectId, identityDataOf),
  raiseTombstones: operation(z.array(Tombstone), raiseTombstones),
  erase: operation(Erasure, erase),
  /** The service purges the database files after this operation's transaction. */
  purge: operation(z.null(), async () => null),

  listGenerations: operation(z.null(), listGenerations),
  rotateSalt: operation(z.int().min(2), rotateSalt),
  prepareRenamings: operation(z.string().max(64), prepareRenamings),
  commitRenamings: operation(z.array(Renamed), commitRenamings),
  readAccesses: operation(AccessQuery, readAccesses),

  reserve: operation(z.array(Reservation), reserve),
  restateFacts: operation(z.array(JournalFact), replayFacts),
  restoredFrom: operation(z.null(), restoredFrom),
  /** The input is the time of the latest commit that central knows the mapping to have lost, if any. */
  endRecovery: operation(z.int().nullable(), endRecovery),
}
export type IdentityOperationName = keyof typeof OPERATIONS

/**
 * The operations as methods. `reason` goes to the access log, so it must be a short name, such as a target's,
 * and never a person's.
 */
export type IdentityOperations = {
  [Name in IdentityOperationName]: (typeof OPERATIONS)[Name] extends IdentityOperation<
    infer Input,
    infer Output
  >
    ? (input: Input, reason?: string) => Promise<Output>
    : never
}
