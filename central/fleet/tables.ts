import type { Schema } from '../db/schema.ts'

export const fleetSchema: Schema = { name: 'fleet', migrations: [] }
