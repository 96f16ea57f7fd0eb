import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import * as z from 'zod'
import {
  CREATE_WRITE_KEY,
  LIST_WRITE_KEYS,
  REVOKE_WRITE_KEY,
  WriteKeyInfo,
} from '../../protocols/admin/write-keys.ts'
import { PulseError } from '../../protocols/errors.ts'
import { formatVersion, parseJson } from '../../protocols/parse.ts'
import { type Clock, instant } from '../../protocols/time.ts'
import { serve } from '../admin/serve.ts'
import { digestOf } from '../admin/tokens.ts'
import type { Api } from '../http/server.ts'

const Entry = z.object({ ...WriteKeyInfo.shape, digest: z.string() })
type Entry = z.infer<typeof Entry>
const WriteKeyFile = z.strictObject({ version: formatVersion(1), write_keys: z.array(Entry) })

const infoOf = ({ digest: _, ...info }: Entry): WriteKeyInfo => info

/**
 * A gateway's write keys, stored as digests. Keys with one name are one sender, which is how a key is replaced, and
 * how several gateways serve one backend. Backups leave the file out, so that no restore can undo a revocation.
 */
export class WriteKeys {
  #entries: Entry[] = []
  #live = new Map<string, Entry>()
  #turn: Promise<unknown> = Promise.resolve()

  private constructor(
    private readonly path: string,
    private readonly clock: Clock,
  ) {}

  static async open(dir: string, clock: Clock): Promise<WriteKeys> {
    const keys = new WriteKeys(join(dir, 'write-keys.json'), clock)
    if (existsSync(keys.path))
      keys.#use(parseJson(WriteKeyFile, await readFile(keys.path), keys.path).write_keys)
    return keys
  }

  /** Throws `unauthorised` unless the key is one of this gateway's and has not been revoked. */
  require(writeKey: unknown): WriteKeyInfo {
    const found = typeof writeKey === 'string' && this.#live.get(digestOf(writeKey))
    if (found) return found
    throw new PulseError(
      'unauthorised',
      writeKey
        ? 'this gateway has no such write key, or it was revoked; `pulse write-key create` makes one'
        : 'give a write key, as the user name in Basic authentication or as "writeKey" in the body',
    )
  }

  routes(admin: Api): void {
    serve(admin, LIST_WRITE_KEYS, async () => ({ write_keys: this.#entries.map(infoOf) }))
    serve(admin, CREATE_WRITE_KEY, ({ body }) => this.#create(body.name, body.public, body.write_key))
    serve(admin, REVOKE_WRITE_KEY, async ({ body }) => ({ write_keys: await this.#revoke(body.key) }))
  }

  async #create(
    name: string,
    isPublic: boolean,
    given?: string,
  ): Promise<WriteKeyInfo & { write_key: string }> {
    const write_key = given ?? `pulse_${isPublic ? 'public' : 'secret'}_${randomBytes(24).toString('hex')}`
    const digest = digestOf(write_key)
    const created_at = instant(this.clock())
    const entry = { id: digest.slice(0, 12), name, public: isPublic, created_at, revoked_at: null, digest }
    if (write_key.startsWith('pulse_public_') && !isPublic)
      throw new PulseError('usage', 'this key was made as a public one; add it with --public', 'usage')
    await this.#change((entries) => {
      const same = entries.find((each) => each.digest === digest)
      if (same) throw new PulseError('exists', `this key has been added before, as ${same.name}`)
      if (entries.some((each) => each.name === name && each.public !== isPublic))
        throw new PulseError(
          'name_taken',
          `${name} names a ${isPublic ? 'secret' : 'public'} key; choose another name`,
        )
      return [...entries, entry]
    })
    return { ...infoOf(entry), write_key }
  }

  async #revoke(key: string): Promise<WriteKeyInfo[]> {
    const matches = ({ id, name }: Entry): boolean => id === key || name === key
    if (!this.#entries.some(matches))
      throw new PulseError('not_found', `no write key has the name or the id ${key}`)
    const now = instant(this.clock())
    await this.#change((entries) =>
      entries.map((each) => (matches(each) ? { ...each, revoked_at: each.revoked_at ?? now } : each)),
    )
    return this.#entries.filter(matches).map(infoOf)
  }

  #change(edit: (entries: Entry[]) => Entry[]): Promise<void> {
    const changing = this.#turn.then(async () => {
      const write_keys = edit(this.#entries)
      await writeFileAtomic(this.path, `${JSON.stringify({ version: 1, write_keys }, null, 2)}\n`, {
        mode: 0o600,
      })
      this.#use(write_keys)
    })
    this.#turn = changing.catch(() => {})
    return changing
  }

  #use(entries: Entry[]): void {
    this.#entries = entries
    this.#live = new Map(entries.filter((each) => !each.revoked_at).map((each) => [each.digest, each]))
  }
}
