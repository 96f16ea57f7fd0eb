import {
  EXPLAIN_RULES,
  LIST_RULES,
  SIMULATE_RULES,
  type SimulationDifference,
  type SimulationSummary,
  type SubjectRuleExplanation,
} from '../../protocols/admin/rules.ts'
import { fromUtf8 } from '../../protocols/bytes.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { ExclusionReason } from '../../protocols/experiments/assignment.ts'
import { readBundleFolder } from '../bundles/folder.ts'
import { scoreLines } from '../models/score-lines.ts'
import { adminClient, callWithProgress } from '../network/admin-client.ts'
import { wrongUsage } from '../program/arguments.ts'
import type { CentralOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { explanationLines } from '../terminal/explanation.ts'
import { ProgressBar } from '../terminal/progress.ts'

export const stats: CommandHandler<CentralOptions> = async (output, options) => {
  const { rules } = await adminClient(options).call(LIST_RULES, { channel: options.channel })
  for (const each of rules) {
    const { rule_id, runtime, matched, issued, suppressed, paused } = each
    const reasons = Object.entries(suppressed).map(([reason, count]) => `, ${count} ${reason}`)
    const state = paused ? `  PAUSED since ${paused.since}: ${paused.reason}` : ''
    const counts = `${matched} matched: ${issued} issued${reasons.join('')}`
    output.result(each, `${rule_id}  ${runtime === 'edge' ? 'counted by each node' : counts}${state}`)
  }
}

const OUTCOMES: Record<SubjectRuleExplanation['outcome'], string> = {
  issued: 'issued a decision',
  would_issue: 'would fire on these inputs, but no decision on record has them',
  not_matched: 'did not match',
  no_event: 'has no stored event of its type to look at',
  outranked: 'matched, but another rule of its group came first',
  late: 'matched, but the event was older than its max_event_age',
  paused: 'matched, but was paused',
  held_out: 'matched, but was held out by an experiment',
  params: 'matched, but computed a parameter that the action does not take',
  consent: 'matched, but the action lacks consent',
  rate_limit: "matched, but the action's rate limit was reached",
  idempotency: 'matched, but the same action was already issued',
}

const ABSENCES: Record<ExclusionReason, string> = {
  not_running: 'it was not running',
  paused: 'it was paused',
  no_consent: 'they had not consented to it',
  excluded: 'its population excluded them',
  holdout: 'they are in the global holdout',
  not_in_population: 'its population did not include them',
  outside_rollout: 'its rollout has not reached them',
}

function experimentLines({ experiment }: SubjectRuleExplanation): string[] {
  if (!experiment) return []
  const { id, variant_required, variant } = experiment
  const cause = 'left_out' in experiment ? `, since ${ABSENCES[experiment.left_out]}` : ''
  return [`  it belongs to the variant ${variant_required} of ${id}; this person had ${variant}${cause}`]
}

type WhyOptions = CentralOptions & { identity?: string; subject?: string; event?: string }

export const why: CommandHandler<WhyOptions, [string?]> = async (output, options, rule) => {
  const { channel, identity, subject, event: event_id } = options
  if (!identity && !subject) throw wrongUsage('name the person with --identity or --subject')
  const question = { channel, rule, identity, subject, event_id }
  const { subject_id, rules } = await callWithProgress(output, options, EXPLAIN_RULES, question)
  for (const each of rules) {
    const { rule_id, outcome, trigger, at, decision_id, outranked_by } = each
    const other = decision_id ?? outranked_by
    const title = `${rule_id} ${OUTCOMES[outcome]}${other ? `: ${other}` : ''}${trigger ? `\n  for ${trigger} at ${at}` : ''}`
    output.result(
      { subject_id, ...each },
      [title, ...experimentLines(each), ...scoreLines(each.scores, '  '), ...explanationLines(each)].join(
        '\n',
      ),
    )
  }
}

function describeDifference({ subject_id, trigger, at, current, draft }: SimulationDifference): string {
  const lines = (sign: string, decisions: SimulationDifference['draft']): string[] =>
    decisions.flatMap(({ rule_id, action_type, params, scores }) => [
      `  ${sign} ${rule_id} ${action_type} ${JSON.stringify(params)}`,
      ...scoreLines(scores, '      '),
    ])
  return [
    `${subject_id.slice(0, 13)}…  ${trigger}  ${at}`,
    ...lines('-', current),
    ...lines('+', draft),
  ].join('\n')
}

function describeSummary({
  subjects,
  events,
  different,
  subjects_affected,
  rules,
}: SimulationSummary): string {
  return [
    `Over ${events} events of ${subjects} people, ${different} outcomes differ, for ${subjects_affected} people.`,
    ...Object.entries(rules).map(([id, { current, draft }]) => `  ${id}  ${current} -> ${draft} decisions`),
  ].join('\n')
}

export const simulate: CommandHandler<CentralOptions & { limit: number }, [string]> = async (
  output,
  options,
  folder,
) => {
  const { id, artifacts } = await readBundleFolder(folder)
  const body = {
    channel: options.channel,
    bundle: id,
    artifacts: [...artifacts.values()].map(fromUtf8),
    limit: options.limit,
  }
  const differences: SimulationDifference[] = []
  let [progress, summary]: [ProgressBar?, SimulationSummary?] = []
  try {
    for await (const line of adminClient(options).stream(SIMULATE_RULES, body)) {
      if (line.kind === 'difference') differences.push(line)
      else if (line.kind === 'summary') summary = line
      else {
        progress ??= new ProgressBar(output, line.total)
        progress.update(line.done, `${line.done} people`)
      }
    }
  } finally {
    progress?.stop()
  }
  if (!summary) throw new PulseError('incomplete', 'central stopped before the simulation ended', 'unknown')
  for (const difference of differences) output.result(difference, describeDifference(difference))
  output.result(summary, describeSummary(summary))
}
