import type { Bundle } from '../../contracts/bundle.ts'
import type { Identity } from '../../protocols/telemetry/batch.ts'
import type { ItemResult, Outcome } from '../../protocols/telemetry/receipt.ts'
import type { Transaction } from '../db/database.ts'
import { issueDecisions } from '../decisions/issue.ts'
import type { IdentityMapping } from '../identity/mapping.ts'
import { lockSubjects } from '../subjects/subjects.ts'
import { refused, type Setback } from './contracts.ts'
import { CONSENT_MISSING, Fold, type Step } from './fold.ts'
import type { Screened } from './screen.ts'
import { type Slot, Streams } from './streams.ts'

export interface Prepared {
  slot: Slot | undefined
  /** A refused batch still takes its turn, so that it blocks nothing behind it. */
  content: Screened[] | Setback
}

interface GroupContext {
  bundle: Bundle | undefined
  identities: IdentityMapping
  now: number
}

/** An item whose turn has come, and the place for its result. */
interface Task {
  item: Step['item']
  results: ItemResult[]
  index: number
}

function takeTurns(batches: Prepared[], streams: Streams): { outcomes: Outcome[]; tasks: Task[] } {
  const tasks: Task[] = []
  const outcomes = batches.map(({ slot, content }): Outcome => {
    const turn = slot && streams.turn(slot)
    if (turn?.kind === 'repeat') return { status: 'processed', results: turn.results }
    if (turn?.kind === 'gap') return { status: 'resend', resend_from: turn.next }
    if (turn?.kind === 'superseded') return refused('superseded', 'the sender has moved past this batch')
    if (!Array.isArray(content)) return content

    // An event keeps this result if its sender is nobody that Pulse knows.
    const results = content.map((item) => (item.kind === 'rejected' ? item.result : CONSENT_MISSING))
    for (const [index, item] of content.entries())
      if (item.kind !== 'rejected') tasks.push({ item, results, index })
    if (slot) streams.remember(slot, results)
    return { status: 'processed', results }
  })
  return { outcomes, tasks }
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

/** Ingests a group of batches in one transaction. Locks go from streams to subjects to the audit head. */
export async function ingestGroup(
  tx: Transaction,
  batches: Prepared[],
  { bundle, identities, now }: GroupContext,
): Promise<Outcome[]> {
  const streams = await Streams.lock(
    tx,
    batches.flatMap(({ slot }) => slot ?? []),
    now,
  )
  const { outcomes, tasks } = takeTurns(batches, streams)

  // Only now, with the streams locked, is it certain that an earlier batch has enrolled its people.
  const pseudonyms = await identities.pseudonymise(peopleIn(tasks))
  const subjects = await lockSubjects(tx, pseudonyms.values())
  const steps: (Step & Task)[] = []
  for (const { item, results, index } of tasks) {
    const pseudonym = pseudonyms.get(item.identity)
    const subject = pseudonym && subjects.get(pseudonym)
    if (subject) steps.push({ subject, item, results, index })
    else if (item.kind === 'consent') results[index] = item.result
  }

  const fold = new Fold(bundle, now)
  await fold.load(tx, steps)
  for (const step of steps) step.results[step.index] = fold.apply(step)
  await fold.save(tx)
  await streams.save(tx)
  if (bundle) await issueDecisions(tx, bundle, fold.triggers, now)
  return outcomes
}
