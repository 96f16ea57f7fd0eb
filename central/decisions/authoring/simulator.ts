import type { Bundle } from '../../../contracts/bundle.ts'
import type { Simulated, SimulationDifference } from '../../../protocols/admin/rules.ts'
import { canonicalText } from '../../../protocols/canonical.ts'
import { instant } from '../../../protocols/time.ts'
import { actionKeyText } from '../../actions/outbox.ts'
import type { SamplingGaps } from '../../events/features/sampling-gaps.ts'
import { readByKeys } from '../../people/subjects/subjects.ts'
import type { QuestionContext } from '../../storage/questions/question.ts'
import { planDecisions } from '../engine/plan.ts'
import { NO_CONTROLS } from '../experiments/assignments/controls.ts'
import { loadParticipants, type Participant } from '../experiments/assignments/participants.ts'
import { loadGaps, loadSubjectHistories, replayHistory, type SubjectHistory } from './history.ts'

type Outcomes = Map<string, { at: number; decisions: Simulated[] }>

/**
 * Simulates one subject's decisions under a bundle. Rate limits and idempotency keys start empty, and only
 * the simulated decisions affect them.
 */
function decisionsUnder(
  bundle: Bundle,
  subjectHistory: SubjectHistory,
  gaps: SamplingGaps,
  end: number,
  participant: Participant | undefined,
  throwIfStopped: () => void,
): Outcomes {
  const outcomes: Outcomes = new Map()
  const used = new Set<string>()
  let storedHistory: string | undefined
  for (const { trigger, now, isRejected } of replayHistory(bundle, subjectHistory, gaps, end)) {
    throwIfStopped()
    if (isRejected) continue
    const { decisions, history } = planDecisions({
      bundle,
      now,
      subject: subjectHistory.subject,
      triggers: [trigger],
      storedHistory,
      used,
      participant,
    })
    if (decisions.length === 0) continue
    storedHistory = history.serialise()
    const outcome = outcomes.get(trigger.eventId) ?? { at: now, decisions: [] }
    outcomes.set(trigger.eventId, outcome)
    for (const {
      key,
      snapshot,
      proposal: { rule, params, variant },
    } of decisions) {
      if (key) used.add(actionKeyText(key))
      outcome.decisions.push({
        rule_id: rule.id,
        action_type: rule.action,
        params,
        variant,
        scores: snapshot.ml,
      })
    }
  }
  return outcomes
}

function differencesOf(subject_id: string, before: Outcomes, after: Outcomes): SimulationDifference[] {
  const text = (decisions: Simulated[]): string =>
    decisions
      .map(({ scores: _, ...decision }) => canonicalText(decision))
      .sort()
      .join()
  return [...new Map([...before, ...after])].flatMap(([trigger, { at }]) => {
    const [current, draft] = [before.get(trigger)?.decisions ?? [], after.get(trigger)?.decisions ?? []]
    return text(current) === text(draft)
      ? []
      : [{ kind: 'difference', subject_id, trigger, at: instant(at), current, draft }]
  })
}

export interface SimulationQuery {
  current: Bundle
  draft: Bundle
  now: number
}

export type Side = 'current' | 'draft'

export interface PersonSimulation {
  key: number
  events: number
  outcomes: Record<Side, Outcomes>
  differences: SimulationDifference[]
}

/**
 * Runs the bundle in force and a draft over the stored events, and writes nothing. Both are simulated, so
 * that a difference comes from the draft and not from an earlier bundle or a pause.
 */
export class Simulator {
  private constructor(
    private readonly context: QuestionContext,
    private readonly query: SimulationQuery,
    private readonly gaps: Record<Side, SamplingGaps>,
  ) {}

  static async open(context: QuestionContext, query: SimulationQuery): Promise<Simulator> {
    const { tx } = context
    const gaps = { current: await loadGaps(tx, query.current), draft: await loadGaps(tx, query.draft) }
    return new Simulator(context, query, gaps)
  }

  /** Simulates the people of a page, in their order. */
  async *run(people: readonly { key: number }[]): AsyncGenerator<PersonSimulation, void> {
    const { tx, throwIfStopped } = this.context
    const found = await readByKeys(
      tx,
      people.map(({ key }) => key),
    )
    const subjects = people.flatMap(({ key }) => found.get(key) ?? [])
    const participants = await loadParticipants(tx, subjects, NO_CONTROLS, { isLooking: true })
    for (const history of await loadSubjectHistories(tx, subjects)) {
      const { key, id } = history.subject
      const under = (side: Side): Outcomes =>
        decisionsUnder(
          this.query[side],
          history,
          this.gaps[side],
          this.query.now,
          participants.get(key),
          throwIfStopped,
        )
      const outcomes = { current: under('current'), draft: under('draft') }
      const differences = differencesOf(id, outcomes.current, outcomes.draft)
      yield { key, events: history.events.length, outcomes, differences }
    }
  }
}
