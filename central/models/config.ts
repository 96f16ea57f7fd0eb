import * as z from 'zod'

export const ModelsConfig = z.strictObject({})
