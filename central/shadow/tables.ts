import type { Schema } from '../db/schema.ts'

export const shadowSchema: Schema = { name: 'shadow', migrations: [] }
