import type { Command } from 'commander'
import { createProgram } from '../program/program.ts'
import { addActionCommands } from './action.ts'
import { addAskCommands } from './ask.ts'
import { addAuditCommands, addConflictCommands } from './audit.ts'
import { addChannelCommands, addSigningCommands } from './channel.ts'
import { addConsoleCommand } from './console.ts'
import { addContractCommands } from './contract.ts'
import { addDecisionCommands } from './decision.ts'
import { addDevCommand } from './dev.ts'
import { addDeviceCommands } from './device.ts'
import { addEmitCommand } from './emit.ts'
import { addExperimentCommands } from './experiment.ts'
import { addExportCommands } from './export.ts'
import { addFleetCommands } from './fleet.ts'
import { addIdentityCommands } from './identity.ts'
import { addInsightCommands } from './insight.ts'
import { addKeyCommands, addNetworkCommands } from './keys.ts'
import { addModelCommands } from './model.ts'
import { addRegistryCommands } from './registry.ts'
import { addRejectionsCommand } from './rejections.ts'
import { addRuleCommands, addTailCommand } from './rule.ts'
import { addSemanticCommands } from './semantic.ts'
import { addShadowCommands } from './shadow.ts'
import { addSubjectCommands } from './subject.ts'
import { addTargetCommands } from './target.ts'
import { addTemplateCommands } from './template.ts'
import { addTokenCommands } from './token.ts'
import { addWriteKeyCommands } from './write-key.ts'

/** The commands, under their headings in `--help`. */
const GROUPS = {
  'Trying it:': [addDevCommand, addConsoleCommand],
  'Writing a bundle:': [addContractCommands, addRuleCommands, addTemplateCommands],
  'Signing and publishing:': [
    addKeyCommands,
    addNetworkCommands,
    addRegistryCommands,
    addChannelCommands,
    addSigningCommands,
  ],
  'Events and decisions:': [
    addEmitCommand,
    addTailCommand,
    addRejectionsCommand,
    addDecisionCommands,
    addActionCommands,
    addExportCommands,
  ],
  'Measuring and learning:': [
    addSemanticCommands,
    addExperimentCommands,
    addModelCommands,
    addInsightCommands,
    addShadowCommands,
    addAskCommands,
  ],
  "People's data:": [addSubjectCommands, addDeviceCommands, addIdentityCommands],
  'Operating:': [addTokenCommands, addWriteKeyCommands, addTargetCommands, addFleetCommands],
  'Auditing:': [addAuditCommands, addConflictCommands],
}

export function pulseProgram(): Command {
  const program = createProgram(
    'pulse',
    'Sign, publish, send and verify on a Pulse network.',
    'pulse dev --demo',
  )
  for (const [heading, commands] of Object.entries(GROUPS)) {
    program.commandsGroup(heading)
    for (const add of commands) add(program)
  }
  return program
}
