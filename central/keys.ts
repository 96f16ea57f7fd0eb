import * as z from 'zod'
import { fromHex, toHex } from '../protocols/bytes.ts'
import { newSeed, type PublicKey, Seed, type SigningKey, signingKey } from '../protocols/crypto/keys.ts'
import { type OpeningKey, openingKey } from '../protocols/crypto/sealing.ts'
import { formatVersion } from '../protocols/parse.ts'
import type { CentralKeys } from '../protocols/records/registry.ts'

/** The secrets that central's replicas share. Identity mapping's key is kept apart from them. */
export const CentralSeeds = z.strictObject({
  version: formatVersion(1),
  action: Seed,
  sealing: Seed,
  audit: Seed,
})
export type CentralSeeds = z.infer<typeof CentralSeeds>

export interface Keyring {
  action: SigningKey
  sealing: OpeningKey
  audit: SigningKey
}

export function newCentralSeeds(): CentralSeeds {
  return { version: 1, action: toHex(newSeed()), sealing: toHex(newSeed()), audit: toHex(newSeed()) }
}

export async function keyringOf(seeds: CentralSeeds): Promise<Keyring> {
  return {
    action: signingKey(fromHex(seeds.action)),
    sealing: await openingKey(fromHex(seeds.sealing)),
    audit: signingKey(fromHex(seeds.audit)),
  }
}

/** What a registry needs to say of central. */
export function publicKeysOf({ action, sealing, audit }: Keyring, peerKey: PublicKey): CentralKeys {
  return {
    peer_keys: [peerKey],
    action_key: action.publicKey,
    sealing_key: sealing.publicKey,
    audit_key: audit.publicKey,
  }
}
