import type { AbstractLevel } from 'abstract-level'
import * as z from 'zod/mini'
import { toUtf8 } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { formatVersion, parseJson } from '../../protocols/parse.ts'

// biome-ignore lint/suspicious/noExplicitAny: each Level backend has a storage type of its own
export type Level = AbstractLevel<any, string, string>

export type LevelOperation = { type: 'put'; key: string; value: Uint8Array } | { type: 'del'; key: string }

const sublevelOf = (level: Level, name: string) =>
  level.sublevel<string, Uint8Array>(name, { valueEncoding: 'view' })
type Sublevel = ReturnType<typeof sublevelOf>

/** The state that the tables of one database share. */
interface Shared {
  sublevels: Map<string, Sublevel>
  hasFailed: boolean
  isCorrupt?: boolean
  reopening?: Promise<void>
}
const shared = new WeakMap<Level, Shared>()

export const hasFailedWrite = (level: Level): boolean => shared.get(level)?.hasFailed ?? false

export const isCorruption = (error: unknown): boolean => Object(error).code === 'LEVEL_CORRUPTION'

/** Whether a read or a write has met a damaged table. From the next compaction on, LevelDB refuses every write. */
export const hasMetCorruption = (level: Level): boolean => shared.get(level)?.isCorrupt ?? false

/** A named sublevel of the node's Level database, with text keys and byte values. */
export class LevelTable {
  readonly #level: Sublevel
  readonly #shared: Shared

  constructor(
    private readonly root: Level,
    name: string,
  ) {
    this.#shared = shared.get(root) ?? { sublevels: new Map(), hasFailed: false }
    shared.set(root, this.#shared)
    const { sublevels } = this.#shared
    this.#level = sublevels.get(name) ?? sublevelOf(root, name)
    sublevels.set(name, this.#level)
  }

  get(key: string): Promise<Uint8Array | undefined> {
    return this.#level.get(key).catch((error: unknown) => this.#fail(error))
  }

  entries(range: { gte?: string; lt?: string; reverse?: boolean } = {}): AsyncIterable<[string, Uint8Array]> {
    return this.#level.iterator(range)
  }

  clear(range: { gte: string; lt: string }): Promise<void> {
    return this.#level.clear(range)
  }

  keys(): Promise<string[]> {
    return this.#level.keys().all()
  }

  /** Applies the changes atomically. They are on disk when the promise resolves. */
  async write(changes: LevelOperation[]): Promise<void> {
    const state = this.#shared
    if (state.hasFailed) {
      state.reopening ??= this.#reopen().finally(() => {
        state.reopening = undefined
      })
      await state.reopening
    }
    await this.#level.batch(changes, { sync: true } as object).catch((error: { code?: string }) => {
      if (error.code === 'LEVEL_IO_ERROR') state.hasFailed = true
      this.#fail(error)
    })
  }

  #fail(error: unknown): never {
    this.#shared.isCorrupt ||= isCorruption(error)
    throw error
  }

  /** After a failed write LevelDB refuses all others, or appends them to a torn log, until it is reopened. */
  async #reopen(): Promise<void> {
    await this.root.close()
    await this.root.open()
    await Promise.all([...this.#shared.sublevels.values()].map((sublevel) => sublevel.open()))
    this.#shared.hasFailed = false
  }
}

/** Formats an integer as a key that sorts in numeric order. */
export function sortable(number: number): string {
  return String(number).padStart(16, '0')
}

const Stamp = z.object({ version: formatVersion(1), network: z.string() })

/** Marks an empty store as the network's, and refuses one of another network or a newer format. */
export async function claimStore(level: Level, network: Id): Promise<void> {
  const table = new LevelTable(level, 'meta')
  const stored = await table.get('stamp')
  if (!stored) {
    return table.write([
      { type: 'put', key: 'stamp', value: toUtf8(JSON.stringify({ version: 1, network })) },
    ])
  }
  const stamp = parseJson(Stamp, stored, 'the store')
  if (stamp.network !== network) {
    throw new PulseError('wrong_network', `the store belongs to the network ${stamp.network}, not ${network}`)
  }
}
