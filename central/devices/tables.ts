import type { Schema } from '../db/schema.ts'

export const devicesSchema: Schema = { name: 'devices', migrations: [] }
