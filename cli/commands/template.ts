import type { Command } from 'commander'
import { repeatable } from '../program/options.ts'
import { addCommand, addGroup } from '../program/program.ts'

export function addTemplateCommands(program: Command): void {
  const example = 'pulse template preview my-bundle welcome --param name=Ada --locale de'
  addCommand(addGroup(program, 'template', "see what a bundle's messages say", example), {
    usage: 'preview <dir> <id>',
    description: 'render a template with the values that you give, and send nothing',
    example,
    load: async () => (await import('../handlers/template.ts')).preview,
  })
    .option(
      '--param <name=value>',
      'a parameter, or a key of template_params; repeat it for more',
      repeatable,
    )
    .option('--subject <name=value>', "a dimension of the subject's; repeat it for more", repeatable)
    .option('--profile <name=value>', 'a profile value; repeat it for more', repeatable)
    .option('--locale <tag>', "the language (default: the subject's, or else the template's)")
    .option('--now <time>', 'the moment of rendering, in RFC 3339 (default: now)')
    .option('--part <name>', 'print only the subject, the text or the html')
}
