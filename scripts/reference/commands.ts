import type { Argument, Command, Option } from 'commander'
import { blocks, code, prose, sentence, table } from './markdown.ts'

/** An option that this many commands share is explained once. */
const SHARED_FROM = 10

export const withSubcommands = (command: Command): Command[] => [
  command,
  ...command.commands.flatMap(withSubcommands),
]

export const nameOf = (command: Command): string =>
  command.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name()

/** What `--help` prints after the options. Commander shows it in no other way. */
export function afterwordOf(command: Command): { example: string; notes: string } {
  let help = ''
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp()
  const [, example = '', notes = ''] = /\nExample:\n((?: {2}[^\n]*\n)+)(.*)/s.exec(help) ?? []
  return { example: example.replace(/^ {2}/gm, '').trim(), notes: notes.trim() }
}

function meaningOf(part: Option | Argument): string {
  const { description, argChoices, defaultValue } = part
  return [
    'mandatory' in part && part.mandatory && '**Required.**',
    sentence(description),
    argChoices && `One of ${argChoices.map(code).join(', ')}.`,
    defaultValue !== undefined && `By default ${defaultValue}.`,
    'envVar' in part && part.envVar && `Also read from ${code(part.envVar)}.`,
  ]
    .filter(Boolean)
    .join(' ')
}

const rowOf = (option: Option): string[] => [code(option.flags), meaningOf(option)]
const keyOf = (option: Option): string => rowOf(option).join()

function sharedOptions(commands: Command[]): Map<string, Option> {
  const options = commands.flatMap((command) => command.options)
  const keys = options.map(keyOf)
  const isShared = (key: string): boolean => keys.filter((other) => other === key).length >= SHARED_FROM
  // Of two with one name only the first is listed, so that the name alone says which is meant.
  return new Map(
    options
      .filter((option) => isShared(keyOf(option)))
      .filter((option, index, all) => all.findIndex(({ long }) => long === option.long) === index)
      .map((option) => [keyOf(option), option]),
  )
}

function describe(command: Command, shared: Map<string, Option>): string {
  const { example, notes } = afterwordOf(command)
  const options = command.options.filter(({ long }) => long !== '--json')
  const common = options.filter((option) => shared.has(keyOf(option))).map(({ long = '' }) => code(long))
  const rows = [
    ...command.registeredArguments
      .filter(({ description }) => description)
      .map((argument) => [code(`<${argument.name()}>`), meaningOf(argument)]),
    ...options.filter((option) => !shared.has(keyOf(option))).map(rowOf),
  ]
  return blocks(
    `### ${nameOf(command)}`,
    sentence(command.description()),
    `\`\`\`sh\n# ${nameOf(command)} ${command.usage()}\n${example}\n\`\`\``,
    table(['option', 'meaning'], rows),
    [prose(notes), common.length > 0 && `Shared options: ${common.join(', ')}.`].filter(Boolean).join('\n'),
  )
}

const isLeaf = (command: Command): boolean => command.commands.length === 0

function contentsOf(program: Command): string {
  const link = (command: Command): string => `[${command.name()}](#${nameOf(command).replaceAll(' ', '-')})`
  const rows = program.commands.map((command) => [
    isLeaf(command) ? link(command) : `${command.name()}: ${command.commands.map(link).join(', ')}`,
    sentence(command.description()),
  ])
  return table(['command', 'purpose'], rows)
}

export function commandReference(programs: Command[]): string {
  const leavesOf = (program: Command): Command[] => withSubcommands(program).filter(isLeaf)
  const shared = sharedOptions(programs.flatMap(leavesOf))
  return blocks(
    'Every command has `--help` and `--json`. Results go to standard output, and all else to standard error.',
    'The exit code is 0 for yes, 1 for no, 2 for wrong usage and 3 for "could not find out".',
    table(['shared option', 'meaning'], [...shared.values()].map(rowOf)),
    ...programs.flatMap((program) => [
      `## ${program.name()}`,
      program.description(),
      contentsOf(program),
      ...leavesOf(program).map((command) => describe(command, shared)),
    ]),
  )
}
