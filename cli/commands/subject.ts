import type { Command } from 'commander'
import { repeatable, withAdmin } from '../program/options.ts'
import { addCommand, addGroup } from '../program/program.ts'

const actions = () => import('../handlers/subject.ts')

const ANONYMOUS = ['--anonymous', "the identity is a guest's anonymous id"] as const

export function addSubjectCommands(program: Command): void {
  const example = 'pulse subject export ann@example.org --out ann.json --dir central'
  const subject = addGroup(program, 'subject', "answer a person's request about their data", example)

  withAdmin(
    addCommand(subject, {
      usage: 'export <identity>',
      description: 'print all that central holds of a person, with their audit receipts, as JSON',
      example,
      load: async () => (await actions()).exportSubject,
    }),
  )
    .option(...ANONYMOUS)
    .option('--out <file>', 'write it to a new file that only you can read')
    .option('--csv', 'as a table for a spreadsheet, without the receipts')

  withAdmin(
    addCommand(subject, {
      usage: 'consent <identity>',
      description: "show a person's consent, and every change of it",
      example: 'pulse subject consent ann@example.org --dir central',
      load: async () => (await actions()).showConsent,
    }),
  ).option(...ANONYMOUS)

  withAdmin(
    addCommand(subject, {
      usage: 'withdraw <identity>',
      description: "withdraw consent for a person, which deletes the purposes' events and features",
      example: 'pulse subject withdraw ann@example.org --purpose analytics --dir central',
      load: async () => (await actions()).withdraw,
    }),
  )
    .option(...ANONYMOUS)
    .option('--purpose <name>', 'a purpose to withdraw; repeatable', repeatable)
    .option('--all', 'every purpose that could concern the person')
    .option('--yes', 'do not ask')

  withAdmin(
    addCommand(subject, {
      usage: 'merge <from> <into>',
      description: 'make two ids name one person, with both histories, for good',
      example: 'pulse subject merge customer-17 customer-18 --dir central',
      load: async () => (await actions()).merge,
    }),
  )
    .option('--anonymous', "<from> is a guest's anonymous id, even if an account has the same text")
    .option('--yes', 'do not ask')

  withAdmin(
    addCommand(subject, {
      usage: 'erase <identity>',
      description: 'erase a person for good, and return when their data is gone',
      example: 'pulse subject erase ann@example.org --dir central',
      load: async () => (await actions()).erase,
    }),
  )
    .option(...ANONYMOUS)
    .option('--yes', 'do not ask')
    .option('--no-wait', 'return once the erasure holds, before the files are clear of the person')
}
