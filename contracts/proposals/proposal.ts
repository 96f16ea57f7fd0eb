import * as z from 'zod'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { canonicalBytes, type Id, idOf, idOfBytes } from '../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { Artifacts } from '../../protocols/manifest.ts'
import { lastContract, Pointer } from '../../protocols/records/pointer.ts'
import { Registry } from '../../protocols/records/registry.ts'
import { type Signed, signed, toSigned, type Verified, verify } from '../../protocols/records/signed.ts'
import { possibleSigners } from '../../protocols/trust/authority.ts'
import type { Ledger } from '../../protocols/trust/ledger.ts'
import { followRegistries } from '../../protocols/trust/offline.ts'
import type { Bundle } from '../bundle.ts'
import { loadBundle } from '../compile.ts'
import { type Compatibility, compatibilityOf } from './compatibility.ts'

/**
 * The file that signers pass around. The attachments are not trusted: each is checked against an id in the payload.
 */
export const Proposal = z.strictObject({
  ...signed(z.discriminatedUnion('type', [Pointer, Registry])).shape,
  attachments: z.strictObject({
    /** The registries, from the first to the one under which the proposal was made. */
    registries: z.array(signed(Registry)),
    /**
     * The pointers before the proposed one, oldest first. They show which bundles were in force and which still are.
     */
    history: z.array(Pointer).optional(),
    /** The documents of the new bundle, of the bundle that it replaces, and of the bundles in their grace window. */
    documents: z.array(z.unknown()),
  }),
})
export type Proposal = z.infer<typeof Proposal>

export function proposalOf<P extends Proposal['payload']>(
  payload: P,
  ledger: Ledger | undefined,
  { history, bundles = [] }: { history?: Pointer[]; bundles?: Artifacts[] } = {},
): Proposal & Signed<P> {
  const artifacts = new Map(bundles.flatMap((bundle) => [...bundle]))
  const documents = [...artifacts.values()].map((bytes) => JSON.parse(fromUtf8(bytes)))
  const registries = ledger?.registries.map(toSigned) ?? []
  return { payload, signatures: [], attachments: { registries, history, documents } }
}

/** A proposal whose attachments have been checked against its payload. */
export interface VerifiedProposal {
  record: Verified<Proposal['payload']>
  network: Id
  /** The registry that says who must sign. It is undefined for the first registry, which has no predecessor. */
  registry: Registry | undefined
  /** If the proposal is a pointer, the pointers before it. */
  history?: Pointer[]
  artifacts: Artifacts
  /** If the proposal is a pointer, its compiled bundle. */
  bundle: Bundle | undefined
  compatibility?: Compatibility | undefined
}

const inconsistent = (problem: string): PulseError =>
  new PulseError('inconsistent', `the proposal was altered or is damaged: ${problem}`)

function artifactsOf(documents: unknown[]): Artifacts {
  try {
    return new Map(documents.map(canonicalBytes).map((bytes) => [idOfBytes(bytes), bytes]))
  } catch (error) {
    throw inconsistent(messageOf(error))
  }
}

function checkPrevious(payload: Pointer, previous: Pointer | undefined): void {
  const follows =
    payload.previous_hash === (previous ? idOf(previous) : null) &&
    payload.monotonic_seq === (previous?.monotonic_seq ?? 0) + 1 &&
    payload.previous_contract === lastContract(previous) &&
    payload.channel === (previous ?? payload).channel
  if (!follows) throw inconsistent('it does not follow the pointers attached to it')
}

/**
 * Checks a proposal offline, by recomputing every id. `source` is the pointer's bundle, if the caller has just
 * compiled it.
 */
export function verifyProposal(
  { payload, signatures, attachments }: Proposal,
  source?: Bundle,
): VerifiedProposal {
  const network = payload.network ?? idOf(payload)
  const { registries, registry } = followRegistries(network, attachments.registries)
  const record = verify({ payload, signatures }, new Set(possibleSigners(payload, registry)))
  const artifacts = artifactsOf(attachments.documents)

  if (payload.type === 'registry') {
    if (
      payload.previous_hash !== (registries.at(-1)?.id ?? null) ||
      payload.number !== registries.length + 1
    ) {
      throw inconsistent('it does not follow the registries attached to it')
    }
    return { record, network, registry, artifacts, bundle: undefined }
  }
  const { history = [] } = attachments
  for (const [index, pointer] of [...history, payload].entries()) checkPrevious(pointer, history[index - 1])
  const id = payload.current_contract
  const bundle = id ? (source ?? attachedBundle(id, artifacts)) : undefined
  const compatibility = bundle && compatibilityOf(history, payload, bundle, artifacts)
  return { record, network, registry, history, artifacts, bundle, compatibility }
}

function attachedBundle(id: Id, artifacts: Artifacts): Bundle {
  try {
    return loadBundle(id, artifacts)
  } catch (error) {
    throw inconsistent(`the attached documents are not a valid bundle ${id}\n${messageOf(error)}`)
  }
}

/** Merges the signatures of several copies of one proposal. */
export function mergeCopies(copies: Proposal[], files: string[]): Proposal {
  const [first] = copies as [Proposal]
  const other = copies.findIndex(({ payload }) => idOf(payload) !== idOf(first.payload))
  if (other >= 0) throw new PulseError('different', `${files[other]} is not the same proposal as ${files[0]}`)
  return { ...first, signatures: copies.flatMap((copy: Signed<unknown>) => copy.signatures) }
}
