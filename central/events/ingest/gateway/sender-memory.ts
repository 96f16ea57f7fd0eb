import { hash } from 'node:crypto'
import { createTables, type DatabaseSchema } from '../../../storage/db/schema.ts'
import { table } from '../../../storage/db/table.ts'

/**
 * What each sender last said of each person. It is found by the person's handle, so that a "no" from someone who
 * was erased is remembered too, under the subject 0, and a later "yes" is known to be new.
 */
export const senderStatements = table(
  'sender_statements',
  { handle: 'text', sender: 'text', subject: 'integer', memory: 'text' },
  ['handle', 'sender'],
  { columns: ['subject'] },
)

export const statementsSchema: DatabaseSchema = {
  name: 'statements',
  migrations: [createTables(senderStatements)],
}

export const MAX_DEVICES = 8
export const MAX_MESSAGE_IDS = 16

/** A digest that is long enough to tell one person's messages or devices apart, and too short to identify one. */
export const shortDigest = (text: string): string => hash('sha256', text, 'base64url').slice(0, 6)

/**
 * The last value of one answer or trait, and when it was last stated. A trait's value is a keyed hash, and
 * `revokedAt` is the latest revocation of its purpose at that time.
 */
export type Said = [value: boolean | string, at: number, revokedAt?: number]

interface Stored {
  /** For each device, the least recently heard first, its answers and traits by name. */
  devices: [device: string, said: Record<string, Said>][]
  /** The digests of the latest messages' ids. */
  messages: string[]
  /** When the sender last changed a "no" to a "yes". */
  granted_at?: number
}

/** What one sender has said of one person. */
export class SenderMemory {
  readonly #stored: Stored

  constructor(text: string | undefined) {
    this.#stored = text ? JSON.parse(text) : { devices: [], messages: [] }
  }

  serialise(): string {
    return JSON.stringify(this.#stored)
  }

  get hasRefusal(): boolean {
    return this.#stored.devices.some(([, said]) => Object.values(said).some(([value]) => value === false))
  }

  get grantedAt(): number | undefined {
    return this.#stored.granted_at
  }

  set grantedAt(time: number) {
    this.#stored.granted_at = time
  }

  /** Of someone who has no subject, only what is needed to recognise a new "yes" is kept. */
  forgetAllButAnswers(): void {
    this.#stored.messages = []
    for (const [, said] of this.#stored.devices)
      for (const [name, [value]] of Object.entries(said)) if (typeof value !== 'boolean') delete said[name]
  }

  hasSeen(message: string): boolean {
    return this.#stored.messages.includes(message)
  }

  see(message: string): void {
    const { messages } = this.#stored
    if (messages.push(message) > MAX_MESSAGE_IDS) messages.shift()
  }

  hasSaid(device: string, name: string): boolean {
    return this.#stored.devices.some(([each, said]) => each === device && name in said)
  }

  /** Returns what the device last said. A device that has said nothing yet is compared with the sender's others. */
  last(device: string, name: string): Said | undefined {
    let latest: Said | undefined
    for (const [each, all] of this.#stored.devices) {
      const said = all[name]
      if (said && each === device) return said
      if (said && said[1] > (latest?.[1] ?? -Infinity)) latest = said
    }
    return latest
  }

  note(device: string, name: string, said: Said): void {
    const { devices } = this.#stored
    const index = devices.findIndex(([each]) => each === device)
    const [own = [device, {}] as Stored['devices'][number]] = index < 0 ? [] : devices.splice(index, 1)
    own[1][name] = said
    if (devices.push(own) > MAX_DEVICES) devices.shift()
  }
}
