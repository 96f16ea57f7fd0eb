import * as z from 'zod'

export const DevicesConfig = z.strictObject({})
