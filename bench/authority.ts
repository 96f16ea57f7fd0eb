import { randomBytes } from 'node:crypto'
import { signingKey } from '../protocols/crypto/keys.ts'
import type { Pointer } from '../protocols/records/pointer.ts'
import { MAIN_CHANNEL, Registry } from '../protocols/records/registry.ts'
import { encodeRecord, sign } from '../protocols/records/signed.ts'
import { instant } from '../protocols/time.ts'

// Throwaway keys, for the rows that sign their own records.

const keys = ['one', 'two'].map((name) => ({ name, pair: signingKey(randomBytes(32)) }))
export const auditKey = signingKey(randomBytes(32))

/** By the anchors, who are the channel's signers too. */
export const signed = (payload: Registry | Pointer): Uint8Array =>
  encodeRecord(sign(payload, ...keys.map(({ pair }) => pair)))

export function firstRegistry(): Registry {
  const quorum = { threshold: 2, keys: keys.map(({ name, pair }) => ({ name, key: pair.publicKey })) }
  const [peer, action_key] = [1, 2].map(() => signingKey(randomBytes(32)).publicKey)
  return Registry.parse({
    type: 'registry',
    version: 1,
    number: 1,
    previous_hash: null,
    issued_at: instant(Date.now()),
    anchors: quorum,
    channels: { [MAIN_CHANNEL]: quorum },
    central: {
      peer_keys: [peer],
      action_key,
      audit_key: auditKey.publicKey,
      sealing_key: `x25519:${'09'.padEnd(64, '0')}`,
    },
    witnesses: { threshold: 0, keys: [] },
    services: [],
  })
}
