import * as z from 'zod'
import { TokenName } from './access.ts'
import { operation } from './operation.ts'

// A gateway's write keys. A secret one can send for anyone, so only the node's owner may make one.

/** A key that was made elsewhere. It is used as the user name in Basic authentication, so it has no colon. */
export const WriteKeyText = z
  .string()
  .regex(/^[\w-]{24,128}$/, 'expected 24 to 128 letters, digits, dashes and underscores')

export const WriteKeyInfo = z.object({
  id: z.string(),
  name: z.string(),
  public: z.boolean(),
  created_at: z.string(),
  revoked_at: z.string().nullable(),
})
export type WriteKeyInfo = z.infer<typeof WriteKeyInfo>

const WriteKeyList = z.object({ write_keys: z.array(WriteKeyInfo) })

export const LIST_WRITE_KEYS = operation({
  method: 'GET',
  path: '/api/write-keys',
  summary: "List the gateway's write keys",
  roles: ['operate'],
  response: WriteKeyList,
})

export const CREATE_WRITE_KEY = operation({
  method: 'POST',
  path: '/api/write-keys',
  summary: 'Make a write key, or add one that exists',
  roles: 'owner',
  recorded: ['name', 'public'],
  body: z.strictObject({
    name: TokenName,
    public: z.boolean().default(false),
    write_key: WriteKeyText.optional(),
  }),
  response: WriteKeyInfo.extend({ write_key: z.string() }),
})

export const REVOKE_WRITE_KEY = operation({
  method: 'POST',
  path: '/api/write-keys/revoke',
  summary: 'Revoke the write key with this id, or every one with this name',
  roles: ['operate'],
  recorded: ['key'],
  body: z.strictObject({ key: TokenName }),
  response: WriteKeyList,
})
