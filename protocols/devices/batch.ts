import * as z from 'zod'
import { Batch } from '../telemetry/batch.ts'

/** The source of all that a device sends. */
export const DEVICE_SOURCE = 'client'

/** A batch that a device signs: with one consent token for each purpose that its events have. */
export const DeviceBatch = z.strictObject({
  ...Batch.shape,
  consent_tokens: z.array(z.string().max(1024)).max(64).optional(),
})
export type DeviceBatch = z.infer<typeof DeviceBatch>
