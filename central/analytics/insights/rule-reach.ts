import { type SimulationQuery, Simulator } from '../../decisions/authoring/simulator.ts'
import { type QuestionContext, question } from '../../storage/questions/question.ts'
import { headcount } from './disclosure.ts'
import { selectedPeople } from './population.ts'

type ReachQuery = SimulationQuery & { rule: string; cohort: string | undefined }

/** Counts the people whose decisions a draft would change, and those among them who gain one by a rule of it. */
async function ruleReach(context: QuestionContext, query: ReachQuery) {
  const { current: bundle, now, rule, cohort } = query
  const simulator = await Simulator.open(context, query)
  let [members, affected, gaining] = [0, 0, 0]
  for await (const people of selectedPeople({ ...context, bundle, now }, { purposes: [], cohort })) {
    for await (const simulation of simulator.run(people)) {
      let [isAffected, gains] = [false, false]
      for (const { draft } of simulation.differences) {
        isAffected = true
        gains ||= draft.some(({ rule_id }) => rule_id === rule)
      }
      members++
      affected += Number(isAffected)
      gaining += Number(gains)
    }
  }
  return {
    people: headcount(members),
    people_affected: headcount(affected),
    people_with_a_new_decision_by_it: headcount(gaining),
  }
}

export const RULE_REACH = question('rule reach', ruleReach, { isAggregate: true })
