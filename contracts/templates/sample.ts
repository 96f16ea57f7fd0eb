import { suggestion } from '../../policy/catalog.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { Bundle } from '../bundle.ts'
import type { FieldType } from '../telemetry/scalar-types.ts'
import { EXTRA_PARAMS } from './names.ts'
import { type Rendered, render } from './render.ts'
import type { Template } from './template.ts'

/** Values that an author makes up to look at a template, each as `name=value`. */
export interface SampleValues {
  param?: string[]
  subject?: string[]
  profile?: string[]
  locale?: string
  now: number
}

const wrongUsage = (message: string): PulseError => new PulseError('usage', message, 'usage')

const SAMPLE_UNSUBSCRIBE_URL = 'https://example.invalid/unsubscribe'

function jsonIn(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/**
 * Parses `name=value` pairs. A value is taken as text if its type allows that, and otherwise as JSON. `other` is the
 * type of names that are not listed.
 */
function readValues(
  where: string,
  pairs: string[],
  known: Iterable<{ name: string; type: FieldType }>,
  other?: FieldType,
): [string, unknown][] {
  const types = new Map([...known].map(({ name, type }) => [name, type]))
  return pairs.map((pair) => {
    const [, name, text = ''] = /^([^=]+)=(.*)$/s.exec(pair) ?? []
    if (!name) throw wrongUsage(`${where}: write name=value`)
    const type = types.get(name) ?? other
    if (!type) throw wrongUsage(`${where}: unknown name "${name}"${suggestion(name, [...types.keys()])}`)
    const value = type.normalize(text) ?? type.normalize(jsonIn(text))
    if (value === undefined) throw wrongUsage(`${where} ${name}: expected ${type.expected}`)
    return [name, value]
  })
}

/**
 * Renders a template with sample values. `nameOf` returns what an error message calls each kind of value.
 */
export function sampleMessage(
  { actions, dimensions, profile: declared }: Bundle,
  template: Template,
  sample: SampleValues,
  nameOf = (kind: 'param' | 'subject' | 'profile'): string => kind,
): Rendered {
  const parameters = actions.get(template.action)?.parameters.values() ?? []
  const extra = parameters.find(({ name, type }) => name === EXTRA_PARAMS && type.key)?.type.element
  const given = readValues(nameOf('param'), sample.param ?? [], parameters, extra)
  const others = given.filter(([key]) => !parameters.some(({ name }) => name === key))
  const params = {
    template_id: template.id,
    ...Object.fromEntries(given),
    ...(others.length > 0 && { [EXTRA_PARAMS]: Object.fromEntries(others) }),
    ...(sample.locale && { locale: sample.locale }),
  }
  const subject = Object.fromEntries(readValues(nameOf('subject'), sample.subject ?? [], dimensions.values()))
  const profile = Object.fromEntries(readValues(nameOf('profile'), sample.profile ?? [], declared.values()))
  return render(template, {
    params,
    subject,
    profile,
    now: sample.now,
    unsubscribeUrl: SAMPLE_UNSUBSCRIBE_URL,
  })
}
