import type { Command } from 'commander'
import { wholeNumber, withFederation, withKey, withNetwork } from '../options.ts'
import { addCommand, addGroup } from '../program.ts'

const actions = () => import('../actions/channel.ts')

function withTiming(command: Command): Command {
  return command
    .option('--effective-from <time>', 'when it takes effect, such as 2027-03-01T09:00:00Z (default: now)')
    .option('--expires-in <duration>', 'how long it lasts from then, such as 30d (default: 90d)')
    .option('--grace-days <days>', 'how long older bundles are still accepted (default: 30)', wholeNumber)
}

export function addChannelCommands(program: Command): void {
  const channel = addGroup(
    program,
    'channel',
    'see and change what is in force',
    'pulse channel show pulse/main',
  )

  const propose = addCommand(channel, {
    usage: 'propose <name>',
    description: 'write a proposal that puts a bundle in force',
    example: 'pulse channel propose pulse/main --bundle configs/bundle --out proposal.json',
    load: async () => (await actions()).propose,
  })
    .requiredOption('--bundle <folder>', 'the bundle')
    .requiredOption('--out <file>', 'where to write the proposal')
    .option('--reason <text>', 'why, for the signers and the public log')
  withFederation(withTiming(propose))

  withFederation(
    addCommand(channel, {
      usage: 'show <name>',
      description: 'print the verified pointer in force',
      example: 'pulse channel show pulse/main',
      load: async () => (await actions()).show,
    }),
  )
}

export function addSigningCommands(program: Command): void {
  const sign = addCommand(program, {
    usage: 'sign <file>',
    description: 'show what a proposal does and add your signature to it, offline',
    example: 'pulse sign proposal.json --key alice.key',
    load: async () => (await import('../actions/sign.ts')).sign,
  }).option('--yes', 'sign without asking')
  withNetwork(withKey(sign, 'your key file'))

  withFederation(
    addCommand(program, {
      usage: 'publish <file...>',
      description: "merge the signatures of a proposal's copies and hand it to the network",
      example: 'pulse publish from-alice.json from-bob.json',
      load: async () => (await import('../actions/publish.ts')).publish,
    }),
  )
}
