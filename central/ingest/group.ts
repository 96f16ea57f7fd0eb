import type { Bundle } from '../../contracts/bundle.ts'
import type { Identity } from '../../protocols/telemetry/batch.ts'
import type { ItemResult, Outcome } from '../../protocols/telemetry/receipt.ts'
import type { Transaction } from '../db/database.ts'
import { issueDecisions } from '../decisions/issue.ts'
import type { Decision } from '../decisions/plan.ts'
import type { Journal, JournalEntry } from '../identity/journal.ts'
import type { IdentityMapping, SubjectId } from '../identity/mapping.ts'
import { lockSubjects, REAL } from '../subjects/subjects.ts'
import { refused, type Setback } from './contracts.ts'
import { CONSENT_MISSING, Fold, type Step } from './fold.ts'
import { countRejections } from './rejections.ts'
import type { Screened, ScreenedConsent, ScreenedEvent } from './screen.ts'
import { type Slot, Streams } from './streams.ts'

export interface Prepared {
  source: string
  slot: Slot | undefined
  items: Screened[]
  /** A refused batch still takes its turn, so that it blocks nothing, and its revocations still apply. */
  refusal: Setback | undefined
}

interface GroupContext {
  bundle: Bundle | undefined
  channel: string
  sandbox: string
  identities: IdentityMapping
  journal: Journal | undefined
  now: number
}

export interface GroupResult {
  outcomes: Outcome[]
  /** The batches whose turn it was. Repeats and those that must wait are not among them. */
  handled: (Prepared & { results: ItemResult[] })[]
  pseudonyms: Pseudonyms
  decisions: Decision[]
}

/** An item whose turn has come, and the place for its result. */
interface Task {
  item: ScreenedEvent | ScreenedConsent
  results: ItemResult[]
  index: number
}

function takeTurns(
  batches: Prepared[],
  streams: Streams,
): Pick<GroupResult, 'outcomes' | 'handled'> & { tasks: Task[] } {
  const handled: GroupResult['handled'] = []
  const tasks: Task[] = []
  const outcomes = batches.map((batch): Outcome => {
    const { slot, items, refusal } = batch
    const turn = slot && streams.turn(slot)
    if (turn?.kind === 'repeat') return { status: 'processed', results: turn.results }
    if (turn?.kind === 'gap') return { status: 'resend', resend_from: turn.next }
    if (turn?.kind === 'superseded') return refused('superseded', 'the sender has moved past this batch')

    // An event keeps this result if its sender is nobody that Pulse knows.
    const results = items.map((item) => (item.kind === 'rejected' ? item.result : CONSENT_MISSING))
    for (const [index, item] of items.entries())
      if (item.kind !== 'rejected') tasks.push({ item, results, index })
    handled.push({ ...batch, results })
    if (refusal) return refusal
    if (slot) streams.remember(slot, results)
    return { status: 'processed', results }
  })
  return { outcomes, handled, tasks }
}

/** Someone new is enrolled by a change of consent, or by an event that needs none. */
function peopleIn(tasks: Task[]): Map<Identity, boolean> {
  const people = new Map<Identity, boolean>()
  for (const { item } of tasks) {
    const enrols =
      item.kind === 'event'
        ? item.purposes.every(({ defaultGranted }) => defaultGranted)
        : item.grants.length + item.revocations.length > 0
    if (!people.get(item.identity)) people.set(item.identity, enrols)
  }
  return people
}

type Pseudonyms = ReadonlyMap<Identity, SubjectId>

/** Someone who revokes needs a real subject too, wherever they said it, for that to be remembered. */
function subjectsNeeded(tasks: Task[], pseudonyms: Pseudonyms, sandbox: string): Map<SubjectId, string[]> {
  const here = [sandbox]
  const needed = new Map(Array.from(pseudonyms.values(), (id) => [id, here]))
  for (const { item } of sandbox === REAL ? [] : tasks) {
    const id = pseudonyms.get(item.identity)
    if (id && item.kind === 'consent' && item.revocations.length > 0) needed.set(id, [sandbox, REAL])
  }
  return needed
}

function journalEntries(
  { revocations }: Fold,
  pseudonyms: Pseudonyms,
  identities: IdentityMapping,
): JournalEntry[] {
  const real = revocations.filter(({ subject }) => subject.sandbox === REAL)
  const identityOf = new Map(
    real.length > 0 ? Array.from(pseudonyms, ([identity, id]) => [id, identity]) : [],
  )
  return real.map(({ subject: { id }, ...revocation }) => {
    return {
      kind: 'revocation',
      lookup: identities.lookupOf(identityOf.get(id) as Identity),
      subject_id: id,
      ...revocation,
    }
  })
}

/** Ingests a group of batches in one transaction. Locks go from streams to subjects to the audit head. */
export async function ingestGroup(
  tx: Transaction,
  batches: Prepared[],
  { bundle, channel, sandbox, identities, journal, now }: GroupContext,
): Promise<GroupResult> {
  const streams = await Streams.lock(
    tx,
    batches.flatMap(({ slot }) => slot ?? []),
    now,
  )
  const { outcomes, handled, tasks } = takeTurns(batches, streams)

  // Only now, with the streams locked, is it certain that an earlier batch has enrolled its people.
  const pseudonyms = await identities.pseudonymise(peopleIn(tasks))
  const people = await lockSubjects(tx, subjectsNeeded(tasks, pseudonyms, sandbox))
  const steps: (Step & Task)[] = []
  const echoes: Step[] = []
  for (const { item, results, index } of tasks) {
    if (item.kind === 'consent') results[index] = item.result
    for (const subject of people.get(pseudonyms.get(item.identity) as SubjectId) ?? []) {
      if (subject.sandbox === sandbox) steps.push({ subject, item, results, index })
      // Real consent holds in every sandbox. From a sandbox, only revocations reach the others.
      else if (item.kind === 'consent')
        echoes.push({ subject, item: sandbox === REAL ? item : { ...item, grants: [] } })
    }
  }

  const [fold, echo] = [new Fold(bundle, now, sandbox), new Fold(undefined, now)]
  const results = await fold.run(tx, steps)
  for (const [at, step] of steps.entries()) step.results[step.index] = results[at] as ItemResult
  await echo.run(tx, echoes)
  await journal?.append(journalEntries(sandbox === REAL ? fold : echo, pseudonyms, identities))
  await streams.save(tx)
  await countRejections(tx, handled, channel, now)
  const decisions = bundle ? await issueDecisions(tx, bundle, fold.triggers, now, sandbox) : []
  return { outcomes, handled, pseudonyms, decisions }
}
