import type { Command } from 'commander'
import { createProgram } from '../program.ts'
import { addActionCommands } from './action.ts'
import { addAskCommands } from './ask.ts'
import { addAuditCommands, addConflictCommands } from './audit.ts'
import { addChannelCommands, addSigningCommands } from './channel.ts'
import { addConsoleCommand } from './console.ts'
import { addContractCommands } from './contract.ts'
import { addDevCommand } from './dev.ts'
import { addDeviceCommands } from './device.ts'
import { addDecisionCommands, addEmitCommand } from './events.ts'
import { addExperimentCommands } from './experiment.ts'
import { addFleetCommands } from './fleet.ts'
import { addIdentityCommands } from './identity.ts'
import { addInsightCommands } from './insight.ts'
import { addKeyCommands, addNetworkCommands } from './keys.ts'
import { addModelCommands } from './model.ts'
import { addRegistryCommands } from './registry.ts'
import { addRejectionsCommand } from './rejections.ts'
import { addRuleCommands } from './rule.ts'
import { addSemanticCommands } from './semantic.ts'
import { addShadowCommands } from './shadow.ts'
import { addSubjectCommands } from './subject.ts'
import { addTargetCommands } from './target.ts'
import { addTemplateCommands } from './template.ts'
import { addTokenCommands } from './token.ts'

export function pulseProgram(): Command {
  const program = createProgram(
    'pulse',
    'Sign, publish, send and verify on a Pulse network.',
    'pulse dev --demo',
  )

  addDevCommand(program)
  addConsoleCommand(program)
  addKeyCommands(program)
  addNetworkCommands(program)
  addTokenCommands(program)
  addRegistryCommands(program)
  addContractCommands(program)
  addChannelCommands(program)
  addSigningCommands(program)
  addEmitCommand(program)
  addRejectionsCommand(program)
  addDecisionCommands(program)
  addActionCommands(program)
  addSubjectCommands(program)
  addSemanticCommands(program)
  addRuleCommands(program)
  addTemplateCommands(program)
  addTargetCommands(program)
  addDeviceCommands(program)
  addIdentityCommands(program)
  addExperimentCommands(program)
  addModelCommands(program)
  addInsightCommands(program)
  addAskCommands(program)
  addShadowCommands(program)
  addFleetCommands(program)
  addAuditCommands(program)
  addConflictCommands(program)
  return program
}
