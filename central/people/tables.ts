import type { Schema } from '../db/schema.ts'

export const peopleSchema: Schema = { name: 'people', migrations: [] }
