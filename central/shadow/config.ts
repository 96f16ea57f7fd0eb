import * as z from 'zod'

export const ShadowConfig = z.strictObject({})
