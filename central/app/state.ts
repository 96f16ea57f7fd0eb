import type { Bundle } from '../../contracts/bundle.ts'
import { inputsOf } from '../../policy/term.ts'
import { idOf, type Json } from '../../protocols/canonical.ts'
import type { PersonState } from '../../protocols/devices/state.ts'
import { instant } from '../../protocols/time.ts'
import { allotmentOf } from '../assignments/allotments.ts'
import type { Transaction } from '../db/database.ts'
import { readPauses } from '../decisions/pauses.ts'
import { generationOf } from '../devices/directory.ts'
import { featuresAt } from '../features/store.ts'
import type { Pseudonym } from '../identity/names.ts'
import type { Subject } from '../subjects/subjects.ts'

type Reads = Record<'features' | 'subject', string[]>
const READS = new WeakMap<Bundle, Reads>()

/** The features and dimensions that a bundle's client rules read. A device is told no others. */
function clientReads(bundle: Bundle): Reads {
  let reads = READS.get(bundle)
  if (!reads) {
    const names = new Set(
      bundle.clientRules.all.flatMap(({ condition, computed, variants, affinities }) => [
        ...[condition, ...computed.map(({ term }) => term)].flatMap(inputsOf).map(({ name }) => name),
        ...(variants.length + affinities.length > 0 ? ['subject.archetype'] : []),
      ]),
    )
    reads = {
      features: [...bundle.metrics.keys()].filter((key) => names.has(`subject.features.${key}`)),
      subject: [...bundle.dimensions.keys()].filter((name) => names.has(`subject.${name}`)),
    }
    READS.set(bundle, reads)
  }
  return reads
}

function hasSnapshot(bundle: Bundle | undefined): bundle is Bundle {
  return bundle !== undefined && Object.values(clientReads(bundle)).some(({ length }) => length > 0)
}

/** Whether an event may change a person's state. The populations of experiments and flags read features too. */
export function followsEvents(bundle: Bundle | undefined): boolean {
  return bundle !== undefined && (bundle.experiments.size + bundle.flags.size > 0 || hasSnapshot(bundle))
}

async function snapshotOf(
  tx: Transaction,
  subject: Subject,
  bundle: Bundle | undefined,
  now: number,
): Promise<PersonState['snapshot']> {
  const contract_id = bundle?.id ?? null
  if (!hasSnapshot(bundle)) return { contract_id, features: {}, subject: {} }
  const [standing] = await featuresAt(tx, bundle, [subject], now)
  const pick = (part: keyof Reads): Record<string, Json> =>
    Object.fromEntries(clientReads(bundle)[part].map((name) => [name, standing?.[part][name] ?? null]))
  return { contract_id, features: pick('features'), subject: pick('subject') }
}

export async function pausedRules(tx: Transaction): Promise<string[]> {
  return (await readPauses(tx)).map(({ rule_id }) => rule_id)
}

const timeOrNull = (time: number | undefined): string | null => (time === undefined ? null : instant(time))

/** The subject must be locked. */
export async function stateOf(
  tx: Transaction,
  subject: Subject,
  { pseudonym, bundle, now }: { pseudonym: Pseudonym; bundle: Bundle | undefined; now: number },
): Promise<PersonState> {
  const given = subject.consent
  const consent = Array.from(bundle?.purposes ?? [], ([name, purpose]) => [
    name,
    {
      granted: given.holds(purpose),
      granted_at: timeOrNull(given.grantedAt(name)),
      revoked_at: timeOrNull(given.revokedAt(name)),
    },
  ])
  const state = {
    subject_id: subject.id,
    generation: generationOf(subject, pseudonym),
    consent: Object.fromEntries(consent),
    paused_rules: await pausedRules(tx),
    snapshot: await snapshotOf(tx, subject, bundle, now),
    assignments: await allotmentOf(tx, bundle, subject, now),
  }
  return { tag: idOf(state).slice(-32), ...state }
}
