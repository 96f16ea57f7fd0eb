import { readFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import * as z from 'zod'

/** Says where a secret is stored. The config never holds a secret itself. */
export const SecretRef = z.union(
  [z.strictObject({ env: z.string().min(1) }), z.strictObject({ file: z.string().min(1) })],
  { error: 'expected { env: NAME } or { file: PATH }, and never the secret itself' },
)
export type SecretRef = z.infer<typeof SecretRef>

export const secretLocationOf = (ref: SecretRef): string =>
  'env' in ref ? `the variable ${ref.env}` : ref.file

/** Reads a secret. A file's path is relative to the node's folder. */
export async function readSecret(ref: SecretRef, dir: string): Promise<string> {
  const text = 'env' in ref ? process.env[ref.env] : await readFile(resolve(dir, ref.file), 'utf8')
  if (!text?.trim()) throw new Error(`${secretLocationOf(ref)} holds no secret`)
  return text.trim()
}
