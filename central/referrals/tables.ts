import type { Schema } from '../db/schema.ts'

export const referralsSchema: Schema = { name: 'referrals', migrations: [] }
