import * as z from 'zod/mini'
import { KIB, MIB } from '../bytes.ts'
import { Id, idOf } from '../canonical.ts'
import { MAX_BUNDLE_ARTIFACTS } from '../manifest.ts'
import { Bytes } from '../parse.ts'
import { type Linked, REGISTRY_CHAIN } from '../records/any.ts'
import { MAX_CHANNELS, Position } from '../records/registry.ts'
import { encodeRecord } from '../records/signed.ts'
import type { Chain } from '../trust/chain.ts'
import type { Ledger } from '../trust/ledger.ts'
import type { Exchange } from './wire.ts'

// The exchanges by which peers compare, fetch and publish records. A record is sent as the bytes of its JSON.

const MAX_FORKS = 16
const MAX_RECORDS = 400
export const MAX_NODES_SHARED = 64

const ChainName = z.string().check(z.maxLength(64))

const Head = z.strictObject({
  chain: ChainName,
  height: Position,
  digest: Id,
  forks: z.array(Position).check(z.maxLength(MAX_FORKS)),
})
export type Head = z.infer<typeof Head>

export const Heads = z.array(Head).check(z.maxLength(MAX_CHANNELS + 3))

/**
 * A hash of the records at a position and of their signers. It includes the signers so that new cosignatures
 * spread too.
 */
export function digestAt(chain: Chain<Linked>, position: number): Id {
  return idOf(chain.at(position).map(({ id, signatures }) => [id, ...signatures.map(({ signer }) => signer)]))
}

export function headsOf(ledger: Ledger): Head[] {
  return ledger.chainNames.flatMap((name) => {
    const chain = ledger.chain(name)
    if (!chain?.height) return []
    const { height, forks } = chain
    return [{ chain: name, height, digest: digestAt(chain, height), forks: forks.slice(-MAX_FORKS) }]
  })
}

/** Each side sends the other the heads of its chains. */
export const HEADS: Exchange<Head[], Head[]> = {
  name: 'heads',
  request: Heads,
  response: Heads,
  maxRequestBytes: 16 * KIB,
  maxResponseBytes: 16 * KIB,
}

const ChainRange = z.strictObject({ chain: ChainName, from: Position, to: Position })
export type ChainRange = z.infer<typeof ChainRange>

/** How many positions of a chain fit in one response, at the largest size that their schema allows. */
export function pageSize(chain: string): number {
  return chain === REGISTRY_CHAIN ? 4 : 200
}

export function recordsIn(ledger: Ledger, { chain, from, to }: ChainRange): Uint8Array[] {
  const length = Math.max(0, Math.min(to - from + 1, pageSize(chain)))
  return Array.from({ length }, (_, offset) => ledger.chain(chain)?.at(from + offset) ?? [])
    .flat()
    .slice(0, MAX_RECORDS)
    .map(encodeRecord)
}

/** The valid records of a chain, `from` and `to` included, oldest first. */
export const RECORDS: Exchange<ChainRange, Uint8Array[]> = {
  name: 'records',
  request: ChainRange,
  response: z.array(Bytes).check(z.maxLength(MAX_RECORDS)),
  maxRequestBytes: KIB,
  maxResponseBytes: 4 * MIB,
}

const NodeRecords = z.array(Bytes).check(z.maxLength(MAX_NODES_SHARED))

/** Each side gives the other some node records. */
export const NODES: Exchange<Uint8Array[], Uint8Array[]> = {
  name: 'nodes',
  request: NodeRecords,
  response: NodeRecords,
  maxRequestBytes: 512 * KIB,
  maxResponseBytes: 512 * KIB,
}

/** Among the heads, the name under which a node shows the serial and id of its list of paused rules. */
export const PAUSES_HEAD = 'pauses'

export const PAUSES: Exchange<null, Uint8Array | null> = {
  name: 'pauses',
  request: z.null(),
  response: z.nullable(Bytes),
  maxRequestBytes: KIB,
  maxResponseBytes: 512 * KIB,
}

const ArtifactList = z.array(Bytes).check(z.maxLength(MAX_BUNDLE_ARTIFACTS))

/**
 * Requests artifacts by id. The peer returns those that it holds, and the requester identifies them by their
 * hashes.
 */
export const ARTIFACTS: Exchange<Id[], Uint8Array[]> = {
  name: 'artifacts',
  request: z.array(Id).check(z.maxLength(MAX_BUNDLE_ARTIFACTS)),
  response: ArtifactList,
  maxRequestBytes: 256 * KIB,
  maxResponseBytes: 3 * MIB,
}

const Publication = z.strictObject({ record: Bytes, artifacts: ArtifactList })
export type Publication = z.infer<typeof Publication>

/**
 * Publishes a record, with the bundle that it names. The peer responds with the record's id once both are on
 * its disk.
 */
export const PUBLISH: Exchange<Publication, string> = {
  name: 'publish',
  request: Publication,
  response: Id,
  maxRequestBytes: 3 * MIB,
  maxResponseBytes: 8 * KIB,
}
