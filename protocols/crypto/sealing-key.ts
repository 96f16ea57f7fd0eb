import * as z from 'zod/mini'

/**
 * Central's public key for sealing. It is in its own file, so that code which only reads a registry does not
 * bundle HPKE.
 */
export const SealingKey = z
  .string()
  .check(z.regex(/^x25519:[0-9a-f]{64}$/, 'expected a sealing key: "x25519:" and 64 lowercase hex digits'))
  .brand<'SealingKey'>()
export type SealingKey = z.infer<typeof SealingKey>
