import type { Command } from 'commander'
import { withAdmin } from '../program/options.ts'
import { addCommand, addGroup, nameIn, type UsageOf } from '../program/program.ts'

type Name = 'create' | 'list' | 'revoke'

export function addWriteKeyCommands(program: Command): void {
  const group = addGroup(
    program,
    'write-key',
    "manage a gateway's write keys",
    'pulse write-key list --dir edge',
  )
  const add = <Usage extends UsageOf<Name>>(usage: Usage, description: string, flags: string) => {
    const name = nameIn(usage)
    const load = async () => (await import('../handlers/write-key.ts'))[name]
    const example = `pulse write-key ${name} ${flags}--dir edge`
    return withAdmin(addCommand(group, { usage, description, example, load }))
  }
  add('create <name>', 'make a key for one backend, app or site, and print it once', 'website --public ')
    .option('--public', 'for an app or a page, where anyone can read it; it sends as the source public')
    .option(
      '--from <file>',
      "add the key in this file, such as Segment's or another gateway's; - is standard input",
    )
  add('list', 'print every key, without its secret', '')
  add('revoke <key>', 'end the key with this id at once, or every key with this name', 'website ')
}
