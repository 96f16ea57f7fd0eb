import * as z from 'zod'
import { isLoopback } from '../../daemon/listener.ts'

export const PostgresUrl = z
  .string()
  .regex(/^postgres(ql)?:\/\//, 'expected a URL that starts with postgres://')

/** What identity mapping keeps to, inside central or by itself. */
export const MappingConfig = z.strictObject({
  calls_per_minute: z.int().min(1).default(60_000),
  access_log_days: z.int().min(1).default(365),
})
export type MappingConfig = z.infer<typeof MappingConfig>

export const IdentityConfig = MappingConfig.extend({
  url: z
    .url({
      protocol: /^https?$/,
      abort: true,
      error: 'expected a URL such as https://identity.internal:7480',
    })
    .refine(
      (url) => url.startsWith('https:') || isLoopback(new URL(url).hostname),
      'identities would cross the network in the clear; use https',
    )
    .optional(),
})
