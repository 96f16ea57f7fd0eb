import * as z from 'zod'

export const FleetConfig = z.strictObject({})
