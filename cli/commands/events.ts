import type { Command } from 'commander'
import { wholeNumber, withAdmin, withFederation, withKey } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'

export function addEmitCommand(program: Command): void {
  const emit = addCommand(program, {
    usage: 'emit <file>',
    description: 'send the events and consent in an NDJSON file, or - for standard input',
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
  withAdmin(
    addCommand(addGroup(program, 'decision', 'see what central decided', example), {
      usage: 'list',
      description: 'print every decision, oldest first',
      example,
      load: async () => (await import('../actions/admin.ts')).listDecisions,
    }),
  )
    .option('--rule <id>', "only this rule's decisions")
    .option('--dry-run <channel>', 'what central would have decided on a channel that it does not act on')
}
