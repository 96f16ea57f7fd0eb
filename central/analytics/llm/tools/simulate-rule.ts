import * as z from 'zod'
import { PulseError } from '../../../../protocols/errors.ts'
import { RULE_REACH } from '../../insights/rule-reach.ts'
import { compileDraft } from '../drafts.ts'
import { Name, tool, Yaml } from './tool.ts'

export const simulateRule = tool({
  name: 'simulate_rule',
  description:
    'Runs the bundle with and without a rule over the stored events, with no effect, and counts the people whose ' +
    'decisions would differ. The rule has the form that propose_rule describes.',
  roles: ['developer'],
  input: z.strictObject({ rule_yaml: Yaml, cohort: Name.optional() }),
  async run({ rule_yaml, cohort }, context) {
    const { core, bundle: current, now, signal } = context
    const { draft, bundle } = compileDraft(current, 'rule', rule_yaml)
    if (!bundle.rules.all.some(({ id }) => id === draft.id))
      throw new PulseError('other_runtime', 'only a rule that central runs can be simulated')
    const query = { current, draft: bundle, now, rule: draft.id, cohort }
    return core.questions.ask(RULE_REACH, query, { signal })
  },
})
