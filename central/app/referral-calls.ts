import type { Core } from '../core.ts'
import { issueCode, useCode } from '../referrals/referrals.ts'
import type { Caller } from './caller.ts'

export const referralCalls = (core: Core) => ({
  referral_code: async ({ valid_days }: { valid_days: number }, caller: Caller) =>
    issueCode(core, await caller.pseudonym(), valid_days),
  referral_use: async ({ code }: { code: string }, caller: Caller) =>
    useCode(core, await caller.pseudonym(), code),
})
