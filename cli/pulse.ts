#!/usr/bin/env node
import './runtime.ts'
import { addAuditCommands } from './commands/audit.ts'
import { addChannelCommands, addSigningCommands } from './commands/channel.ts'
import { addContractCommands } from './commands/contract.ts'
import { addDevCommand } from './commands/dev.ts'
import { addDecisionCommands, addEmitCommand } from './commands/events.ts'
import { addKeyCommands, addNetworkCommands, addRegistryCommands } from './commands/keys.ts'
import { addSemanticCommands } from './commands/semantic.ts'
import { createProgram, runProgram } from './program.ts'

const program = createProgram(
  'pulse',
  'Sign, publish, send and verify on a Pulse network.',
  'pulse dev --demo',
)

addDevCommand(program)
addKeyCommands(program)
addNetworkCommands(program)
addRegistryCommands(program)
addContractCommands(program)
addChannelCommands(program)
addSigningCommands(program)
addEmitCommand(program)
addDecisionCommands(program)
addSemanticCommands(program)
addAuditCommands(program)

await runProgram(program)
