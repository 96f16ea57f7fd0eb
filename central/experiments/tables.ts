import type { Schema } from '../db/schema.ts'

export const experimentsSchema: Schema = { name: 'experiments', migrations: [] }
