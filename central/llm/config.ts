import * as z from 'zod'

export const LlmConfig = z.strictObject({})
