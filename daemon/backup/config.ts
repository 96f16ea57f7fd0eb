import * as z from 'zod'
import { SealingKey } from '../../protocols/crypto/sealing.ts'

const Keys = z
  .array(SealingKey)
  .max(32)
  .refine((keys) => new Set(keys).size === keys.length, 'a key is listed twice')

/** The `backup` section of `config.yaml`. */
export const BackupConfig = z
  .strictObject({
    dir: z.string().min(1).optional(),
    keys: Keys.default([]),
    identity_keys: Keys.default([]),
    every_minutes: z.int().min(1).optional(),
    keep_days: z.int().min(1).default(30),
    identity_keep_days: z.int().min(1).default(90),
  })
  .refine(
    ({ every_minutes, dir, keys, identity_keys }) =>
      !every_minutes || (dir && keys.length + identity_keys.length > 0),
    {
      error: 'a schedule needs a dir and at least one key',
      path: ['every_minutes'],
    },
  )
export type BackupConfig = z.infer<typeof BackupConfig>
