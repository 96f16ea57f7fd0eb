import * as z from 'zod'

const at = z.int()

/** A change that a restore must not undo. It goes to central's journal, and holds only keyed hashes. */
export const JournalFact = z.discriminatedUnion('fact', [
  /** A null `reason` lifts the suppression. */
  z.strictObject({ fact: z.literal('suppression'), digest: z.string(), reason: z.string().nullable(), at }),
  /** A null `account` means that the mailbox has opted in again. */
  z.strictObject({
    fact: z.literal('opt_out'),
    mailbox: z.string(),
    purpose: z.string(),
    account: z.string().nullable(),
    at,
  }),
  /** Any address that was given before the time `before` is no longer the person's. */
  z.strictObject({
    fact: z.literal('removal'),
    lookup: z.string(),
    kind: z.string(),
    slot: z.string(),
    before: z.int(),
    at,
  }),
  /** Any value of this name that was recorded before `at` is no longer the person's. */
  z.strictObject({ fact: z.literal('profile_removal'), lookup: z.string(), name: z.string(), at }),
  z.strictObject({ fact: z.literal('referee'), lookup: z.string() }),
  z.strictObject({ fact: z.literal('referrer'), lookup: z.string(), count: z.int(), at }),
])
export type JournalFact = z.infer<typeof JournalFact>

/** Stores an operation's facts. It runs before the caller gets the answer. */
export type KeepFacts = (facts: JournalFact[]) => Promise<void>
