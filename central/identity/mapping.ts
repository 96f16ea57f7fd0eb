import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto'
import { createBLAKE3, type IHasher } from 'hash-wasm'
import { blake3 } from '#primitives'
import { toHex, toUtf8 } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Identity } from '../../protocols/telemetry/batch.ts'
import type { Database, Transaction } from '../db/database.ts'
import { createTables, migrate, type Schema } from '../db/schema.ts'
import { type Row, table } from '../db/table.ts'
import { findTombstones, raiseTombstone, type Tombstone, tombstones } from './tombstones.ts'

/** A person's pseudonym, which is all that the rest of central knows them by. */
export type SubjectId = string & { readonly brand: 'SubjectId' }

/** `lookup` is a keyed hash of the identity. `sealed` holds the person's secret and the identity. */
const identities = table(
  'identities',
  { lookup: 'text', subject_id: 'text', generation: 'integer', sealed: 'bytes' },
  ['lookup'],
  { columns: ['subject_id'], unique: true },
)
const salts = table('salt_generations', { generation: 'integer', sealed: 'bytes' }, ['generation'])

export const identitySchema: Schema = {
  name: 'identity',
  migrations: [createTables(identities, salts, tombstones)],
}

export interface Admitted {
  pseudonyms: Map<Identity, SubjectId>
  /** Of those who were once erased, whether or not they have come back. */
  tombstones: Map<Identity, Tombstone>
}

/** Keeps an enrolment from passing an erasure that it has not seen. */
const ENROLMENT = 'enrolment'

const GENERATION = 1
/** The generation of a row that has no identity in it until the person is seen again. */
const RESERVED = 0
const [NONCE_BYTES, TAG_BYTES] = [12, 16]

/** `place` is authenticated too, so that a value cannot be moved to another row. */
function encrypt(key: Uint8Array, plaintext: Uint8Array, place: string): Uint8Array {
  const nonce = randomBytes(NONCE_BYTES)
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(toUtf8(place))
  return Buffer.concat([nonce, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()])
}

function decrypt(key: Uint8Array, sealed: Uint8Array, place: string): Uint8Array {
  const decipher = createDecipheriv('aes-256-gcm', key, sealed.subarray(0, NONCE_BYTES))
  decipher.setAAD(toUtf8(place)).setAuthTag(sealed.subarray(-TAG_BYTES))
  return Buffer.concat([decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()])
}

const subkey = (master: Uint8Array, use: string): Uint8Array =>
  new Uint8Array(hkdfSync('sha256', master, '', `pulse/identity/${use}/v1`, 32))

function findRows(tx: Transaction, lookups: string[]): Promise<Omit<Row<typeof identities>, 'sealed'>[]> {
  const tuples = lookups.map((lookup) => [lookup])
  return tx.find(identities, ['lookup'], tuples, { columns: ['lookup', 'subject_id', 'generation'] })
}

/** The only part that sees identities. It has its own database, which is useless without its own key. */
export class IdentityMapping {
  private constructor(
    private readonly database: Database,
    private readonly lookupHasher: IHasher,
    private readonly storageKey: Uint8Array,
    private readonly salt: Uint8Array,
  ) {}

  static async open(database: Database, masterKey: Uint8Array): Promise<IdentityMapping> {
    await migrate(database, [identitySchema], "identity mapping's database")

    const storageKey = subkey(masterKey, 'storage')
    const place = `salt/${GENERATION}`
    const [row] = await database.transaction(async (tx) => {
      const sealed = encrypt(storageKey, randomBytes(32), place)
      await tx.insert(salts, [{ generation: GENERATION, sealed }], 'keep')
      return tx.find(salts, ['generation'], [[GENERATION]])
    })
    let salt: Uint8Array
    try {
      salt = decrypt(storageKey, (row as Row<typeof salts>).sealed, place)
    } catch {
      throw new PulseError(
        'wrong_keys',
        "identity mapping's database was encrypted with another identity.key",
      )
    }
    return new IdentityMapping(
      database,
      await createBLAKE3(256, subkey(masterKey, 'lookup')),
      storageKey,
      salt,
    )
  }

  /** Tells this mapping from every other, so that central notices being given the wrong one. */
  get fingerprint(): string {
    return toHex(blake3(toUtf8('pulse/identity/fingerprint/v1'), this.salt))
  }

  /**
   * The pseudonyms of the given people. The value says whether someone unknown is to be enrolled: a
   * person who never consented to anything leaves no trace here.
   */
  async pseudonymise(people: ReadonlyMap<Identity, boolean>): Promise<Map<Identity, SubjectId>> {
    return (await this.admit(people, () => false)).pseudonyms
  }

  /** As `pseudonymise`, but someone who was erased is enrolled anew if `mayReturn` says so. */
  admit(
    people: ReadonlyMap<Identity, boolean>,
    mayReturn: (identity: Identity, tombstone: Tombstone) => boolean,
  ): Promise<Admitted> {
    const byLookup = new Map(Array.from(people.keys(), (identity) => [this.lookupOf(identity), identity]))
    return this.database.transaction(async (tx) => {
      const found = await findRows(tx, [...byLookup.keys()])
      const known = new Set(found.map(({ lookup }) => lookup))
      const unknown = [...byLookup].filter(([lookup, identity]) => people.get(identity) && !known.has(lookup))
      if (unknown.length > 0) await tx.exclusive(ENROLMENT)
      const stones = await findTombstones(tx, [...byLookup.keys()])
      const erased = new Map(stones.map((stone) => [byLookup.get(stone.lookup) as Identity, stone]))
      const newcomers = unknown.filter(([, identity]) => {
        const tombstone = erased.get(identity)
        return !tombstone || mayReturn(identity, tombstone)
      })
      const rows = newcomers.map(([lookup, identity]) => this.#rowFor(lookup, identity))
      await tx.insert(
        identities,
        rows.sort((a, b) => (a.lookup < b.lookup ? -1 : 1)),
        'keep',
      )
      // Read back, because another replica may have enrolled the same person first.
      const enrolled = await findRows(
        tx,
        newcomers.map(([lookup]) => lookup),
      )

      const returned = found
        .filter(({ generation }) => generation === RESERVED)
        .map(({ lookup, subject_id }) => ({
          ...this.#rowFor(lookup, byLookup.get(lookup) as Identity),
          subject_id,
        }))
      if (returned.length > 0) {
        // One that was erased meanwhile must not be written back.
        const held = await tx.find(
          identities,
          ['subject_id'],
          returned.map(({ subject_id }) => [subject_id]).sort(),
          { lock: true },
        )
        const left = new Set(held.map(({ subject_id }) => subject_id))
        await tx.insert(
          identities,
          returned.filter(({ subject_id }) => left.has(subject_id)),
          'replace',
        )
      }
      const pseudonyms = new Map(
        [...found, ...enrolled].map((row) => [
          byLookup.get(row.lookup) as Identity,
          row.subject_id as SubjectId,
        ]),
      )
      return { pseudonyms, tombstones: erased }
    })
  }

  /** Who the subjects are, for the dispatcher alone. Those whom it no longer knows are left out. */
  async resolve(subjects: SubjectId[]): Promise<Map<SubjectId, Identity>> {
    const tuples = subjects.map((id) => [id])
    const rows = await this.database.transaction((tx) => tx.find(identities, ['subject_id'], tuples))
    return new Map(
      rows
        .filter(({ generation }) => generation !== RESERVED)
        .map(({ subject_id, sealed, lookup }) => [
          subject_id as SubjectId,
          Buffer.from(decrypt(this.storageKey, sealed, lookup)).toString('utf8', 32) as Identity,
        ]),
    )
  }

  /**
   * Each key, bound to its subject's identity by a keyed hash, so that it is the same under any pseudonym.
   * There is none for someone whom it no longer knows.
   */
  async bindKeys(keys: { subject: SubjectId; key: string }[]): Promise<(string | undefined)[]> {
    if (keys.length === 0) return []
    const tuples = [...new Set(keys.map(({ subject }) => subject))].map((id) => [id])
    const rows = await this.database.transaction((tx) =>
      tx.find(identities, ['subject_id'], tuples, { columns: ['subject_id', 'lookup'] }),
    )
    const lookups = new Map(rows.map(({ subject_id, lookup }) => [subject_id, lookup]))
    return keys.map(({ subject, key }) => {
      const lookup = lookups.get(subject)
      // With its one newline, this is neither a lookup nor a mark.
      return lookup && this.lookupHasher.init().update(`${lookup}\n${key}`).digest()
    })
  }

  /** What is held under a keyed hash. */
  standingOf(lookup: string): Promise<{ id: SubjectId | undefined; tombstone: Tombstone | undefined }> {
    return this.database.transaction(async (tx) => {
      const [[row], [tombstone]] = [await findRows(tx, [lookup]), await findTombstones(tx, [lookup])]
      return { id: row?.subject_id as SubjectId | undefined, tombstone }
    })
  }

  /** Leaves the tombstone, and destroys the identity and the secret behind the pseudonym, if one is given. */
  async erase(tombstone: Tombstone, id: string | null): Promise<void> {
    await this.database.transaction(async (tx) => {
      await tx.exclusive(ENROLMENT)
      await raiseTombstone(tx, tombstone)
      if (id) await tx.remove(identities, ['subject_id'], [[id]])
    })
  }

  purge(): Promise<void> {
    return this.database.purge()
  }

  /** How a tombstone remembers a revocation. No identity holds a newline, so this is nobody's lookup. */
  markOf(lookup: string, purpose: string, changeId: string): string {
    return this.lookupHasher.init().update(`${lookup}\n${purpose}\n${changeId}`).digest()
  }

  /** A keyed hash, by which a person can be found without being named. */
  lookupOf(identity: Identity): string {
    return this.lookupHasher.init().update(identity).digest()
  }

  /** Keeps a place for people whom a restore made it forget, and returns everyone's pseudonym by lookup. */
  reserve(people: { lookup: string; subject_id: string }[]): Promise<Map<string, SubjectId>> {
    return this.database.transaction(async (tx) => {
      const places = people.map(({ lookup, subject_id }) => ({
        lookup,
        subject_id,
        generation: RESERVED,
        sealed: new Uint8Array(),
      }))
      await tx.insert(identities, places, 'keep')
      const rows = await findRows(
        tx,
        people.map(({ lookup }) => lookup),
      )
      return new Map(rows.map(({ lookup, subject_id }) => [lookup, subject_id as SubjectId]))
    })
  }

  /** The random secret makes the pseudonym impossible to recompute once the row is gone. */
  #rowFor(lookup: string, identity: Identity): Row<typeof identities> {
    const secretAndIdentity = Buffer.concat([randomBytes(32), toUtf8(identity)])
    return {
      lookup,
      subject_id: `subj_${toHex(blake3(this.salt, secretAndIdentity))}`,
      generation: GENERATION,
      sealed: encrypt(this.storageKey, secretAndIdentity, lookup),
    }
  }
}
