import { hkdfSync } from 'node:crypto'
import { createBLAKE3, type IHasher } from 'hash-wasm'
import { decryptAt, encryptAt } from '../../../daemon/storage/encryption.ts'
import { isHandle, lookupIn, type Person } from './identifiers.ts'

export const subkey = (master: Uint8Array, use: string): Uint8Array =>
  new Uint8Array(hkdfSync('sha256', master, '', `pulse/identity/${use}/v1`, 32))

/** All hashing and encryption that uses `identity.key`. */
export class IdentityCipher {
  private constructor(
    private readonly hasher: IHasher,
    private readonly storageKey: Uint8Array,
  ) {}

  static async open(masterKey: Uint8Array): Promise<IdentityCipher> {
    return new IdentityCipher(
      await createBLAKE3(256, subkey(masterKey, 'lookup')),
      subkey(masterKey, 'storage'),
    )
  }

  /**
   * Returns a keyed hash. No identity contains a newline, so a hash of several parts never equals a person's
   * lookup.
   */
  hash(...parts: string[]): string {
    return this.hasher
      .init()
      .update(Buffer.from(parts.join('\n')))
      .digest()
  }

  lookupOf(person: Person): string {
    return isHandle(person) ? lookupIn(person) : this.hash(person)
  }

  /** Encrypts a value. `location` is authenticated too, so that the value cannot be moved to another row. */
  seal(plaintext: Uint8Array, location: string): Uint8Array {
    return encryptAt(this.storageKey, plaintext, location)
  }

  unseal(sealed: Uint8Array, location: string): Buffer {
    return decryptAt(this.storageKey, sealed, location)
  }
}
