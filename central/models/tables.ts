import type { Schema } from '../db/schema.ts'

export const modelsSchema: Schema = { name: 'models', migrations: [] }
