import { createTables, type Schema } from '../db/schema.ts'
import { table } from '../db/table.ts'

/** How many of a referrer's referrals have become events. The graph itself is identity mapping's. */
export const referralProgress = table('referral_progress', { subject: 'integer', reported: 'integer' }, [
  'subject',
])

export const referralsSchema: Schema = { name: 'referrals', migrations: [createTables(referralProgress)] }
