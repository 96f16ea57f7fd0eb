import type { Command } from 'commander'
import { wholeNumber, withAdmin, withFederation, withKey } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'

export function addEmitCommand(program: Command): void {
  const emit = addCommand(program, {
    usage: 'emit <file>',
    description: 'send events, consent and addresses from an NDJSON or CSV file, or - for standard input',
    example: 'pulse emit configs/events.ndjson --key billing.key',
    load: async () => (await import('../actions/emit.ts')).emit,
  })
    .option('--channel <name>', 'the channel to send on', 'pulse/main')
    .option('--no-wait', "be content with a relay's word that the events are on its disk")
    .option('--timeout <seconds>', 'give up after this long without progress', wholeNumber, 30)
  withFederation(withKey(emit, "a service's key file"))
}

export function addDecisionCommands(program: Command): void {
  const example = 'pulse decision list --dir central'
  const decision = addGroup(program, 'decision', 'see what central decided', example)
  withAdmin(
    addCommand(decision, {
      usage: 'list',
      description: 'print every decision, oldest first',
      example,
      load: async () => (await import('../actions/admin.ts')).listDecisions,
    }),
  )
    .option('--rule <id>', "only this rule's decisions")
    .option('--dry-run <channel>', 'what central would have decided on a channel that it does not act on')

  withAdmin(
    addCommand(decision, {
      usage: 'show <id>',
      description: 'print one decision, with its inputs and its audit record',
      example: 'pulse decision show 01JZ8Q6V3W4N5X7Y9A2B3C4D5E --dir central',
      load: async () => (await import('../actions/decision.ts')).show,
    }),
  )

  withAdmin(
    addCommand(decision, {
      usage: 'replay [id]',
      description: 'decide again from the stored inputs, under the bundle of the time, and compare',
      example: 'pulse decision replay --all --dir central',
      load: async () => (await import('../actions/decision.ts')).replay,
    }),
  ).option('--all', 'every decision that the token may read')
}
