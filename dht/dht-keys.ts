import { peerIdFromString } from '@libp2p/peer-id'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import * as Digest from 'multiformats/hashes/digest'
import type { Id } from '../protocols/canonical.ts'
import { bytesOf } from '../protocols/crypto/keys.ts'
import type { Linked } from '../protocols/records/any.ts'
import type { NodeRecord } from '../protocols/records/node.ts'
import { keyOf, peerIdOf } from './peer-keys.ts'
import type { Held, RecordStore } from './record-store.ts'

export const NAMESPACES = ['pulse-keys-registry', 'pulse-channel', 'pulse-audit-root', 'node'] as const

/** BLAKE3 in the multicodec table. */
const BLAKE3_CODE = 0x1e

export function cidOf(id: Id): CID {
  return CID.createV1(raw.code, Digest.create(BLAKE3_CODE, bytesOf(id)))
}

/** The DHT keys under which a record may be put. */
export function keysFor(payload: Linked | NodeRecord): string[] {
  switch (payload.type) {
    case 'registry':
      return ['/pulse-keys-registry/current']
    case 'pointer':
      return [`/pulse-channel/${payload.channel}`]
    case 'audit_root':
      return [`/pulse-audit-root/${payload.epoch}`, '/pulse-audit-root/head']
    case 'node':
      return [`/node/${peerIdOf(payload.key)}`]
  }
}

/** What a key stands for now. It comes from the record store, so an old put cannot displace it. */
export function recordAt({ ledger, directory }: RecordStore, key: string, now: number): Held | undefined {
  const [, namespace, ...rest] = key.split('/')
  const name = rest.join('/')
  switch (namespace) {
    case 'pulse-keys-registry':
      return name === 'current' ? ledger.registries.at(-1) : undefined
    case 'pulse-channel':
      return ledger.channel(name, now).history.at(-1)
    case 'pulse-audit-root':
      return ledger.roots.at(name === 'head' ? ledger.roots.height : Number(name))[0]
    case 'node': {
      const nodeKey = keyOf(peerIdFromString(name))
      return nodeKey && directory.get(nodeKey)
    }
    default:
      return undefined
  }
}
