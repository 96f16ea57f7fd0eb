import * as z from 'zod'

export const IdentityConfig = z.strictObject({})
