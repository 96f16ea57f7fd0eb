import type { Schema } from '../db/schema.ts'

export const dispatchSchema: Schema = { name: 'dispatch', migrations: [] }
