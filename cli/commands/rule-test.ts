import type { Command } from 'commander'
import { repeatable } from '../options.ts'
import { addCommand } from '../program.ts'

export function addRuleTestCommand(rule: Command): void {
  addCommand(rule, {
    usage: 'test <dir>',
    description: "run the cases that are kept beside a bundle's rules",
    example: 'pulse rule test configs/bundle',
    load: async () => (await import('../actions/rule-test.ts')).test,
  }).option('--rule <id>', "only this rule's cases; repeat it for more", repeatable)
}
