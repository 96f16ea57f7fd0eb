import type { Schema } from '../db/schema.ts'

export const llmSchema: Schema = { name: 'llm', migrations: [] }
