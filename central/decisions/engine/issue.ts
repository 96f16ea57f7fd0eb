import type { Bundle } from '../../../contracts/bundle.ts'
import { actionHistory, actionKeys, actionKeyText, outbox, usedKeys } from '../../actions/outbox.ts'
import { appendRecords } from '../../audit/log.ts'
import { REAL, type Subject } from '../../people/subjects/subjects.ts'
import type { Transaction } from '../../storage/db/database.ts'
import type { Row } from '../../storage/db/table.ts'
import { readControls } from '../experiments/assignments/controls.ts'
import { experimentsOn, loadParticipants, type Participant } from '../experiments/assignments/participants.ts'
import { exposures } from '../experiments/assignments/tables.ts'
import { pausedRules } from './pauses.ts'
import { type Decision, type DecisionPlan, type DecisionTrigger, mayMatch, planDecisions } from './plan.ts'
import { recordOf } from './record.ts'
import { decisions, ruleCounters } from './tables.ts'

export type SubjectTriggers = ReadonlyMap<Subject, DecisionTrigger[]>

/**
 * Loads the experiment data of those subjects whose triggers involve an experiment. The others cost no query.
 */
async function participantsAmong(
  tx: Transaction,
  bundle: Bundle,
  triggers: SubjectTriggers,
): Promise<Map<number, Participant> | undefined> {
  if (bundle.experiments.size === 0) return undefined
  const meets = ({ event }: DecisionTrigger): boolean => experimentsOn(bundle, event.type).length > 0
  const subjects = [...triggers].flatMap(([subject, own]) => (own.some(meets) ? subject : []))
  return subjects.length > 0 ? loadParticipants(tx, subjects, await readControls(tx, bundle)) : undefined
}

async function historiesOf(tx: Transaction, subjects: Iterable<Subject>): Promise<Map<number, string>> {
  const rows = await tx.find(
    actionHistory,
    ['subject'],
    Array.from(subjects, ({ key }) => [key]),
  )
  const histories = new Map<number, string>()
  for (const { subject, history } of rows) histories.set(subject, history)
  return histories
}

/**
 * Leaves out the subjects whose triggers match no rule, which most are. That is much cheaper to find out than
 * to plan for, and their triggers need not be kept until the whole group is decided.
 */
export async function matchingOnly(
  tx: Transaction,
  bundle: Bundle,
  triggers: SubjectTriggers,
  now: number,
  timings: DecisionTimings,
): Promise<SubjectTriggers> {
  const histories = await historiesOf(tx, triggers.keys())
  const startedAt = performance.now()
  const matching = new Map<Subject, DecisionTrigger[]>()
  triggers.forEach((own, subject) => {
    if (mayMatch(bundle, now, own, histories.get(subject.key))) matching.set(subject, own)
    else timings.events += own.length
  })
  timings.planning += performance.now() - startedAt
  return matching
}

/**
 * Which idempotency keys matter is known only after deciding. So every subject is planned as if its keys
 * were free, all keys are looked up at once, and only subjects that guessed wrong are planned again.
 */
async function planAll(
  tx: Transaction,
  bundle: Bundle,
  triggers: SubjectTriggers,
  now: number,
  paused: string[] | undefined,
): Promise<DecisionPlan[]> {
  let waiting = [...triggers.keys()]
  const histories = await historiesOf(tx, waiting)
  const participants = await participantsAmong(tx, bundle, triggers)

  const settled: DecisionPlan[] = []
  const used = new Set<string>()
  while (waiting.length > 0) {
    const plans = waiting.map((subject) =>
      planDecisions({
        bundle,
        now,
        subject,
        triggers: triggers.get(subject) ?? [],
        storedHistory: histories.get(subject.key),
        used,
        paused,
        participant: participants?.get(subject.key),
      }),
    )
    const found = await usedKeys(
      tx,
      plans.flatMap((each) => each.decisions.flatMap(({ key }) => key ?? []).concat(each.presumed)),
    )
    const mistaken = new Set(found.map(({ subject }) => subject))
    for (const key of found) used.add(actionKeyText(key))
    for (const each of plans) if (!mistaken.has(each.subject.key)) settled.push(each)
    waiting = waiting.filter(({ key }) => mistaken.has(key))
  }
  return settled
}

function countOutcomes(plans: DecisionPlan[]): Row<typeof ruleCounters>[] {
  const counts = new Map<string, Row<typeof ruleCounters>>()
  for (const { outcomes } of plans) {
    for (const [rule_id, outcome] of outcomes) {
      const key = `${rule_id} ${outcome}`
      const row = counts.get(key) ?? { rule_id, outcome, count: 0 }
      row.count++
      counts.set(key, row)
    }
  }
  return [...counts.values()]
}

/** What deciding cost, in milliseconds and counts, and how many triggers came too late. */
export class DecisionTimings {
  planning = 0
  appending = 0
  events = 0
  exposures = 0
  /** For each rule, the number of triggers that it matched too late. */
  readonly late = new Map<string, number>()
}

/**
 * Runs the rules, and writes each decision with its outbox row, its counters and, last of all, its audit
 * record. In a sandbox it writes no outbox row, counter or audit record.
 */
export async function issueDecisions(
  tx: Transaction,
  bundle: Bundle,
  triggers: SubjectTriggers,
  now: number,
  sandbox: string,
  timings: DecisionTimings = new DecisionTimings(),
  knownPauses?: string[],
): Promise<Decision[]> {
  if (triggers.size === 0) return []
  const paused = sandbox === REAL ? (knownPauses ?? (await pausedRules(tx))) : []
  const planningFrom = performance.now()
  const plans = await planAll(tx, bundle, triggers, now, paused.length > 0 ? paused : undefined)
  timings.planning += performance.now() - planningFrom
  for (const own of triggers.values()) timings.events += own.length
  const issuing = plans.filter((each) => each.decisions.length > 0)
  const issued = issuing.flatMap((each) => each.decisions)
  const records = issued.map((decision) => recordOf(decision, bundle))
  const histories = issuing.map(({ subject, history }) => ({
    subject: subject.key,
    history: history.serialise(),
  }))

  await tx.insert(
    decisions,
    records.map(({ row }) => row),
  )
  await tx.insert(
    actionKeys,
    issued.flatMap(({ key }) => key ?? []),
  )
  await tx.insert(actionHistory, histories, 'replace')
  if (sandbox !== REAL) return issued
  await tx.insert(
    outbox,
    records.map(({ outboxRow }) => outboxRow),
  )
  const exposed = plans.flatMap((each) => each.exposures)
  timings.exposures = exposed.length
  await tx.insert(exposures, exposed)
  const counters = countOutcomes(plans)
  for (const { rule_id, outcome, count } of counters) if (outcome === 'late') timings.late.set(rule_id, count)
  await tx.insert(ruleCounters, counters, 'add')
  const appendingFrom = performance.now()
  await appendRecords(
    tx,
    records.map(({ audit }) => audit),
  )
  if (records.length > 0) timings.appending = performance.now() - appendingFrom
  return issued
}
