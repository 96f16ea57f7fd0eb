import { type Command, Option } from 'commander'
import { wholeNumber, withAdmin } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'

export function addRuleCommands(program: Command): void {
  const rule = addGroup(program, 'rule', 'try, explain and pause rules', 'pulse rule stats --dir central')
  const add = (usage: string, description: string, flags: string): Command => {
    const name = usage.split(' ')[0] as 'simulate' | 'why' | 'pause' | 'resume' | 'stats'
    const example = `pulse rule ${name} ${flags}--dir central`
    const load = async () => (await import('../actions/rule.ts'))[name]
    return withAdmin(addCommand(rule, { usage, description, example, load })).option(
      '--channel <name>',
      "the channel whose bundle is in force (default: central's first)",
    )
  }

  add(
    'simulate <bundle>',
    'show which decisions a draft would change, over the stored events, with no effect',
    'my-bundle ',
  ).option('--limit <count>', 'how many differences to show; all are counted', wholeNumber, 20)
  add(
    'why [rule]',
    "show each condition's value for a person, also when nothing fired",
    'R0001 --identity customer-17 ',
  )
    .addOption(
      new Option('--identity <identity>', 'the person, as your product knows them').conflicts('subject'),
    )
    .option('--subject <id>', 'the person, by pseudonym')
    .option('--event <id>', "the event to look at (default: their latest of each rule's type)")
  add(
    'pause <rule>',
    'stop a rule at once, on the record',
    'R0001 --reason "wrong audience" ',
  ).requiredOption('--reason <text>', 'why, for the audit log')
  add('resume <rule>', 'let a paused rule fire again', 'R0001 ').option(
    '--reason <text>',
    'why, for the audit log',
    'resumed',
  )
  add('stats', 'print how often each rule matched, issued and was suppressed', '')

  withAdmin(
    addCommand(program, {
      usage: 'tail',
      description: 'show events, rejections and decisions as central commits them',
      example: 'pulse tail --dir central --only rejection decision',
      load: async () => (await import('../actions/tail.ts')).tail,
    }),
  ).addOption(
    new Option('--only <kind...>', 'what to show').choices(['event', 'consent', 'rejection', 'decision']),
  )
}
