import * as z from 'zod'
import { fromBase64, toBase64 } from '#primitives'
import { Id } from '../canonical.ts'
import { PulseError } from '../errors.ts'
import { formatVersion, parse, parseUnambiguous, type Schema } from '../parse.ts'
import { Position, Registry } from '../records/registry.ts'
import { Root } from '../records/root.ts'
import { signed, toSigned } from '../records/signed.ts'
import type { Ledger } from '../trust/ledger.ts'
import { followRegistries, invalid, requireEverySignature } from '../trust/offline.ts'
import { checkDeep, type DeepCheck, isDeclaredLost } from './deep.ts'
import { HEADER_BYTES } from './header.ts'
import { checkRoots, type RootChain } from './roots.ts'

// The whole public log as lines of JSON: an opening line, every root, then the headers in pages.

const Opening = z.strictObject({
  type: z.literal('audit_export'),
  version: formatVersion(1),
  network: Id,
  epochs: Position,
  registries: z.array(signed(Registry)).min(1),
})
const SignedRoot = signed(Root)
const Page = z.strictObject({ headers: z.string() })

export function* openingLines(ledger: Ledger, { roots }: RootChain): Generator<string> {
  const opening: z.infer<typeof Opening> = {
    type: 'audit_export',
    version: 1,
    network: ledger.network,
    epochs: roots.length,
    registries: ledger.registries.map(toSigned),
  }
  yield JSON.stringify(opening)
  for (const root of roots) yield JSON.stringify(toSigned(root))
}

/** An empty page stands for an epoch whose headers are lost. */
export function pageLine(headers: Uint8Array): string {
  return JSON.stringify({ headers: toBase64(headers) })
}

export interface CheckedExport {
  chain: RootChain
  /** A file cannot know of later registries or roots. */
  as_of_registry: number
  lost: number[]
}

/** Verifies an export offline, including every header, with one page of headers in memory at a time. */
export async function checkExport(
  lines: AsyncIterable<string> | Iterable<string>,
  network: Id,
  onEpoch?: DeepCheck['onEpoch'],
  /** Receives each page before it is verified. The check returns only if all pages verify. */
  onHeaders?: (headers: Uint8Array) => void,
): Promise<CheckedExport> {
  let number = 0
  const filled = (async function* () {
    for await (const line of lines) {
      number++
      if (line.trim()) yield line.trim()
    }
  })()
  const flaw = (problem: string): PulseError => invalid(`line ${number}: ${problem}`)
  const decoded = <T>(decode: () => T): T => {
    try {
      return decode()
    } catch {
      throw flaw('it is damaged, or this is not an audit export')
    }
  }
  const next = async <S extends Schema>(schema: S): Promise<z.output<S>> => {
    const { done, value } = await filled.next()
    if (done) throw flaw('the file ends too early')
    return parse(
      schema,
      decoded(() => parseUnambiguous(value)),
      `line ${number}`,
    )
  }

  const opening = await next(Opening)
  if (opening.network !== network) throw flaw(`the export is not from the network ${network}`)
  const ledger = followRegistries(network, opening.registries)
  const roots: z.infer<typeof SignedRoot>[] = []
  while (roots.length < opening.epochs) roots.push(await next(SignedRoot))
  // Pinned history is proved from the pin downwards.
  const { settled } = ledger.roots
  for (const root of [...roots.slice(0, settled).reverse(), ...roots.slice(settled)]) {
    const admission = ledger.admit(root)
    if (admission.status === 'refused') throw invalid(admission.message)
    requireEverySignature(root, admission.record)
  }
  const chain = checkRoots(ledger)
  if (chain.roots.length !== opening.epochs) throw flaw('a root is repeated')

  const lost = await checkDeep(chain, {
    onEpoch,
    withHeaders: (root, check) =>
      check(async ({ from, to }) => {
        const { headers } = await next(Page)
        const bytes = decoded(() => fromBase64(headers))
        // An epoch is either lost whole or not at all. Otherwise the pages before the empty one would never
        // be verified.
        if (bytes.length === 0 && from === root.range.from && isDeclaredLost(chain, root))
          throw new PulseError('lost', `the headers of epoch ${root.epoch} are lost`, 'unknown')
        if (bytes.length % HEADER_BYTES !== 0 || bytes.length > (to - from) * HEADER_BYTES) {
          throw flaw(`the page does not fit epoch ${root.epoch}`)
        }
        onHeaders?.(bytes)
        return bytes
      }),
  })
  if (!(await filled.next()).done) throw flaw('there is more after the last epoch')
  return { chain, as_of_registry: opening.registries.length, lost }
}
