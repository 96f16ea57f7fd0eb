import * as z from 'zod'
import { sampleMessage } from '../../contracts/templates/sample.ts'
import { PARTS } from '../../contracts/templates/tree.ts'
import { suggestion } from '../../policy/catalog.ts'
import { Timestamp } from '../../protocols/timestamps.ts'
import { readBundleFolder } from '../bundles/folder.ts'
import { argument, wrongUsage } from '../program/arguments.ts'
import type { CommandHandler } from '../program/program.ts'

interface Options {
  param?: string[]
  subject?: string[]
  profile?: string[]
  locale?: string
  now?: string
  part?: string
}

export const preview: CommandHandler<Options, [string, string]> = async (output, options, dir, id) => {
  const only = argument(z.enum(PARTS).optional(), options.part, '--part')
  const now = options.now ? Date.parse(argument(Timestamp, options.now, '--now')) : Date.now()
  const bundle = await readBundleFolder(dir)
  const { templates } = bundle
  const template = templates.get(id)
  if (!template) throw wrongUsage(`${dir} has no template "${id}"${suggestion(id, [...templates.keys()])}`)

  const rendered = sampleMessage(bundle, template, { ...options, now }, (kind) => `--${kind}`)
  if (only && rendered[only] === undefined) throw wrongUsage(`${id} has no ${only}`)

  if (options.locale && options.locale !== rendered.locale)
    output.note(`For ${options.locale}, ${id} uses ${rendered.locale}.`)
  const sections = PARTS.filter((part) => part in rendered).map(
    (part) => `--- ${part} (${rendered.locale})\n${rendered[part]?.trimEnd()}`,
  )
  const review = [...template.questions].sort()
  output.result(
    { template_id: id, version: template.version, ...rendered, review },
    only ? rendered[only] : sections.join('\n'),
  )
  if (!output.json && !only)
    output.note(['', 'The signers will be asked:', ...review].join('\n  ').trimStart())
}
