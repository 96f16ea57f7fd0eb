import { PulseError } from '../../protocols/errors.ts'
import { findLocale } from './locales.ts'
import { EXTRA_PARAMS } from './names.ts'
import type { Locale, Template } from './template.ts'
import {
  escapeHtml,
  type MessagePartName,
  type MessageParts,
  type TemplateNode,
  type TemplateValue,
  UNSUBSCRIBE_URL,
  type ValuePath,
} from './tree.ts'

/**
 * The most characters in each rendered part. A tag and an iteration of a loop count as at least one each, so that
 * empty loops end too.
 */
export const MAX_RENDERED_LENGTH = 1_000_000

export interface RenderInput {
  /** The action's parameters. The parameter `locale` chooses the language. */
  params: Readonly<Record<string, unknown>>
  /**
   * The subject's dimensions, without those that lack consent. Rendering uses `locale` and `country`, but the
   * template sees only the dimensions that it lists.
   */
  subject: Readonly<Record<string, unknown>>
  /** The person's profile values, without those that lack consent. */
  profile?: Readonly<Record<string, unknown>> | undefined
  /** The current time in milliseconds. */
  now: number
  unsubscribeUrl?: string | undefined
}

export interface Rendered extends MessageParts<string> {
  locale: string
}

/** Reads the value at a path. It follows only own properties, never those of a prototype. */
export function valueAt(data: unknown, path: ValuePath): unknown {
  const own = (holder: unknown, key: string): unknown =>
    typeof holder === 'object' && holder && Object.hasOwn(holder, key) ? Reflect.get(holder, key) : undefined
  return path.reduce(own, data) ?? undefined
}

/** Renders a message. A missing profile value prints as nothing, and any other missing value throws a `PulseError`. */
export function render(template: Template, input: RenderInput): Rendered {
  const { params, subject, profile, now, unsubscribeUrl } = input
  const { id, countries, locales, defaultLocale, subjectFields } = template
  if (countries && !countries.includes(String(subject.country).toUpperCase()))
    throw new PulseError(
      'wrong_country',
      `${id} is only for subjects whose country is ${countries.join(' or ')}`,
    )
  if (unsubscribeUrl !== undefined && !/^https?:\/\/[^\s\p{Cc}]+$/u.test(unsubscribeUrl))
    throw new PulseError('invalid_value', `${UNSUBSCRIBE_URL} must be an http or https address`)
  const locale = findLocale(params.locale, locales) ?? findLocale(subject.locale, locales) ?? defaultLocale
  const context = {
    params,
    subject: Object.fromEntries(subjectFields.map((name) => [name, valueAt(subject, [name])])),
    profile,
    now: new Date(now).toISOString(),
    [UNSUBSCRIBE_URL]: unsubscribeUrl,
  }
  const { parts } = locales.get(locale) as Locale
  const write = (part: MessagePartName, nodes: TemplateNode[]): string =>
    new PartRenderer(id, locale, part === 'html').write(nodes, context, 0)
  return {
    locale,
    ...(parts.subject && { subject: asHeader(write('subject', parts.subject)) }),
    text: write('text', parts.text),
    ...(parts.html && { html: write('html', parts.html) }),
  }
}

/**
 * Makes text safe as a one-line header. An invisible character is put inside `=?`, which a mail program would
 * otherwise decode by RFC 2047.
 */
const asHeader = (text: string): string =>
  text
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .replaceAll('=?', '=\u200B?')
    .trim()

/** Makes a value safe as text, so that it cannot start a new line or reverse the direction of the text around it. */
const asText = (value: unknown): string =>
  String(value)
    .toWellFormed()
    .replace(/[\p{Cc}\u2028\u2029]+/gu, ' ')
    .replace(/[\u202A-\u202E\u2066-\u2069]/g, '')

/** As in Handlebars, these values are not true: false, 0, empty text, an empty list and a missing value. */
const isTrue = (value: unknown): boolean => (Array.isArray(value) ? value.length > 0 : Boolean(value))

class PartRenderer {
  #spent = 0

  constructor(
    private readonly id: string,
    private readonly locale: string,
    private readonly isHtml: boolean,
  ) {}

  write(nodes: readonly TemplateNode[], context: object, loops: number): string {
    this.#spend('')
    return nodes.map((node) => this.#node(node, context, loops)).join('')
  }

  #node(node: TemplateNode, context: object, loops: number): string {
    if (node.kind === 'text') return this.#spend(node.text)
    if (node.kind === 'print') {
      const text = asText(this.#value(node.value, context))
      return this.#spend(this.isHtml ? escapeHtml(node.isInUrl ? encodeURIComponent(text) : text) : text)
    }
    const value = valueAt(context, node.path)
    if (node.kind === 'if') return this.write(isTrue(value) ? node.body : node.otherwise, context, loops)
    const entries = typeof value === 'object' ? Object.entries(value as object) : []
    if (entries.length === 0) return this.write(node.otherwise, context, loops)
    return entries
      .map(([key, item], index) => {
        const loop = { key, item, index, first: index === 0, last: index === entries.length - 1 }
        return this.write(node.body, { ...context, [`#${loops}`]: loop }, loops + 1)
      })
      .join('')
  }

  #value(value: TemplateValue, context: object): unknown {
    const name = value.path
      .filter((key, index) => key !== EXTRA_PARAMS || index === value.path.length - 1)
      .join('.')
    const key =
      value.kind === 'lookup' ? [String(this.#value({ kind: 'path', path: value.key }, context))] : []
    const found = valueAt(context, [...value.path, ...key])
    if (found === undefined && value.path[0] === 'profile') return ''
    if (found === undefined || typeof found === 'object')
      throw new PulseError(
        'missing_value',
        `${this.id} prints ${key.length > 0 ? 'an entry of ' : ''}${name}, which has no value`,
      )
    if (value.kind !== 'date') return found
    const date = new Date(Date.parse(String(found)) + value.shiftMs)
    if (Number.isNaN(date.getTime()))
      throw new PulseError('invalid_value', `${this.id} prints ${name}, which is no date`)
    return new Intl.DateTimeFormat([this.locale, 'en'], { dateStyle: 'long', timeZone: 'UTC' }).format(date)
  }

  #spend(text: string): string {
    this.#spent += Math.max(text.length, 1)
    if (this.#spent <= MAX_RENDERED_LENGTH) return text
    throw new PulseError('limit', `${this.id} would be longer than ${MAX_RENDERED_LENGTH} characters`)
  }
}
