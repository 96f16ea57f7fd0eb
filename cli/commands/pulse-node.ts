import type { Command } from 'commander'
import { flag } from '../program/flags.ts'
import { repeatable, wholeNumber, withAdmin, withDatabases } from '../program/options.ts'
import { addCommand, createProgram } from '../program/program.ts'
import { addMaintenanceCommands } from './maintenance.ts'

const JOIN = 'pulse-node start --dir edge --network "$NETWORK" --peer /dns4/pulse.example.org/tcp/7400'

function withSettings(command: Command): Command {
  command
    .requiredOption('--dir <folder>', "the node's folder")
    .addOption(
      flag('--profile <name>', 'what the node does (default: edge)').choices(['edge', 'central', 'identity']),
    )
    .option('--network <id>', 'the network to join')
    .option('--peer <multiaddr>', 'a node to stay connected to; repeatable', repeatable)
    .option('--listen <multiaddr>', 'where to accept peers; repeatable (default: loopback)', repeatable)
    .option(
      '--announce <multiaddr>',
      'an address to tell others in place of --listen; repeatable',
      repeatable,
    )
    .option('--reachable-via <multiaddr>', 'behind NAT, a node to be reached through; repeatable', repeatable)
    .option('--circuits-for <peer id>', 'a node that may be reached through this one; repeatable', repeatable)
    .option(
      '--tier <tier>',
      "whose node it is: 0 an anchor's, 1 your own, 2 a third party's, which relays no events",
      wholeNumber,
    )
    .option('--archive', "keep the audit log's headers, for proofs with central gone")
    .option('--admin-listen <host:port>', 'where to serve the admin API (default: loopback)')
    .option(
      '--public-listen <host:port>',
      "where to serve central's public API, or identity mapping's (default: loopback)",
    )
    .option('--gateway-key <file>', 'run a gateway, which sends with this service key')
    .option('--gateway-listen <host:port>', 'where to serve the gateway (default: loopback)')
    .option('--identity-url <url>', 'for central, the identity mapping that runs by itself')
    .option('--callers <file>', "for identity mapping, central's callers.pub.json")
  return withDatabases(command).addHelpText('after', "\nThese flags are saved in the folder's config.yaml.")
}

export function pulseNodeProgram(): Command {
  const program = createProgram('pulse-node', 'Run a node of a Pulse network.', JOIN)

  withSettings(
    addCommand(program, {
      usage: 'init',
      description: "set up a node's folder: its keys and a commented config file",
      example: 'pulse-node init --dir central --profile central',
      load: async () => (await import('../handlers/node/by-profile.ts')).init,
    }),
  )

  withSettings(
    addCommand(program, {
      usage: 'start',
      description: 'run a node until it is told to stop, setting up an empty folder first',
      example: JOIN,
      load: async () => (await import('../handlers/node/by-profile.ts')).start,
    }),
  ).addOption(
    flag(
      '--genesis <file>',
      "the signed first registry, to found a network (default: the folder's genesis.json)",
    ).conflicts('network'),
  )

  withAdmin(
    addCommand(program, {
      usage: 'status',
      description: "print a running node's health, peers, queue and channels",
      example: 'pulse-node status --dir edge',
      load: async () => (await import('../handlers/admin.ts')).status,
    }),
  )

  addMaintenanceCommands(program)
  return program
}
