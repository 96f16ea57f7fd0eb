import * as z from 'zod'
import type { FieldType } from '../../contracts/scalar-types.ts'
import { EXTRA_PARAMS } from '../../contracts/templates/names.ts'
import { render } from '../../contracts/templates/render.ts'
import { PARTS } from '../../contracts/templates/tree.ts'
import { suggestion } from '../../policy/catalog.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import { argument, wrongUsage } from '../arguments.ts'
import { readBundleFolder } from '../bundle-folder.ts'
import type { Action } from '../program.ts'

interface Options {
  param?: string[]
  subject?: string[]
  locale?: string
  now?: string
  part?: string
}

const SAMPLE_UNSUBSCRIBE_URL = 'https://example.invalid/unsubscribe'

function jsonIn(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** A value is taken as text where its type allows, and else as JSON. `other` is the type of unlisted names. */
function readValues(
  flag: string,
  pairs: string[],
  known: Iterable<{ name: string; type: FieldType }>,
  other?: FieldType,
): [string, unknown][] {
  const types = new Map([...known].map(({ name, type }) => [name, type]))
  return pairs.map((pair) => {
    const [, name, text = ''] = /^([^=]+)=(.*)$/s.exec(pair) ?? []
    if (!name) throw wrongUsage(`${flag}: write name=value`)
    const type = types.get(name) ?? other
    if (!type) throw wrongUsage(`${flag}: unknown name "${name}"${suggestion(name, [...types.keys()])}`)
    const value = type.normalize(text) ?? type.normalize(jsonIn(text))
    if (value === undefined) throw wrongUsage(`${flag} ${name}: expected ${type.expected}`)
    return [name, value]
  })
}

export const preview: Action<Options, [string, string]> = async (output, options, dir, id) => {
  const only = argument(z.enum(PARTS).optional(), options.part, '--part')
  const now = options.now ? Date.parse(argument(Rfc3339, options.now, '--now')) : Date.now()
  const { templates, actions, dimensions } = await readBundleFolder(dir)
  const template = templates.get(id)
  if (!template) throw wrongUsage(`${dir} has no template "${id}"${suggestion(id, [...templates.keys()])}`)

  const parameters = actions.get(template.action)?.parameters.values() ?? []
  const extra = parameters.find(({ name, type }) => name === EXTRA_PARAMS && type.key)?.type.element
  const given = readValues('--param', options.param ?? [], parameters, extra)
  const others = given.filter(([key]) => !parameters.some(({ name }) => name === key))
  const params = {
    template_id: id,
    ...Object.fromEntries(given),
    ...(others.length > 0 && { [EXTRA_PARAMS]: Object.fromEntries(others) }),
    ...(options.locale && { locale: options.locale }),
  }
  const subject = Object.fromEntries(readValues('--subject', options.subject ?? [], dimensions.values()))
  const rendered = render(template, { params, subject, now, unsubscribeUrl: SAMPLE_UNSUBSCRIBE_URL })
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
