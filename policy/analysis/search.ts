import type { Rule } from '../rule-set.ts'
import { type Situation, snapshotOf } from '../situation.ts'
import type { Snapshot } from '../snapshot.ts'
import type { Facts } from './facts.ts'
import { Question } from './question.ts'
import type { Formula } from './script.ts'
import type { Model, Solver } from './solver.ts'

const MORE_TRIES = 4

/** One property, said twice: for the solver, and for the evaluator that checks the solver's answer. */
export interface Goal {
  formula(question: Question): Formula
  holds(snapshot: Snapshot): boolean
}

/** `unconfirmed`: the solver had models, but only by the leeway that its approximations leave. */
export type Found = Situation | 'impossible' | 'unconfirmed' | 'unknown'

export type Search = (rule: Rule, goal: Goal) => Promise<Found>

export const exampleOf = (found: Found): Situation | undefined =>
  typeof found === 'string' ? undefined : found

export function searchWith(solve: Solver, facts: Facts): Search {
  return async (rule, goal) => {
    const question = new Question(facts, rule)
    const { script, variables } = question
    script.assert(goal.formula(question))
    variables.close()
    const confirmed = (model: Model | string): Situation | undefined => {
      const situation = typeof model === 'string' ? undefined : variables.situationIn(model)
      return situation && goal.holds(snapshotOf(rule.event, situation)) ? situation : undefined
    }

    const { faithful, plain } = script.hints
    const readable = confirmed(await solve(script.textWith([...faithful, ...plain])))
    if (readable) return readable
    // Only a question without hints can prove anything.
    const loose = await solve(script.textWith([]))
    if (loose === 'unsat') return 'impossible'
    let example = confirmed(loose)
    const demands = [...faithful]
    for (let tries = 0; !example && tries < MORE_TRIES; tries++) {
      const model = await solve(script.textWith(demands))
      if (typeof model === 'string') break
      example = confirmed(model)
      demands.push(variables.differsFrom(model))
    }
    return example ?? (loose === 'unknown' ? 'unknown' : 'unconfirmed')
  }
}
