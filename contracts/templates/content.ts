import { Catalog, suggestion } from '../../policy/catalog.ts'
import { isMapping, type SourceNode } from '../documents/source-node.ts'
import { Name } from '../documents/value-schemas.ts'
import { checkHtml } from './html.ts'
import { canonicalLocale } from './locales.ts'
import type { TemplateNames } from './names.ts'
import { MAX_TEMPLATE_SIZE, SubsetParser, type TemplateUsage } from './subset-parser.ts'
import { type ParsedText, parseText } from './syntax.ts'
import type { Locale, Template } from './template.ts'
import { type MessageParts, PARTS, type TemplateNode } from './tree.ts'

export const MAX_LOCALES = 100

/** Reads a template's parts once for each locale, with that locale's strings inserted. */
export function readContent(
  template: SourceNode,
  defaultLocale: string,
  names: TemplateNames,
): Pick<Template, 'locales' | 'needs' | 'profileFields' | 'unguardedProfile'> | undefined {
  const sources = new Map(PARTS.map((part) => [part, parseText(template.at(part))]))
  const usage: TemplateUsage = {
    size: 0,
    needs: new Map(),
    profileFields: new Set(),
    unguardedProfile: new Set(),
  }
  const locales = new Map<string, Locale>()
  for (const [tag, strings] of readStrings(template, defaultLocale)) {
    const reportAt: Locale['reportAt'] = (part, excerpt = '') => {
      const offsetIn = ({ text }: ParsedText): number => text.toLowerCase().indexOf(excerpt.toLowerCase())
      const own = sources.get(part) as ParsedText
      const holder = [own, ...strings.values()].find((source) => offsetIn(source) >= 0)
      return holder ? holder.reportAt(offsetIn(holder)) : own.reportAt(0)
    }
    const parts: Partial<MessageParts<TemplateNode[]>> = {}
    for (const [part, source] of sources)
      if (source) parts[part] = new SubsetParser(names, strings, usage, part === 'html').read(source)
    if (usage.size > MAX_TEMPLATE_SIZE)
      return void template.report(
        'limit',
        `a template has at most ${MAX_TEMPLATE_SIZE} characters in all its locales`,
      )
    if (parts.html) checkHtml(parts.html, (excerpt) => reportAt('html', excerpt))
    const keyIdea = strings.find('key_idea', () => {})?.text
    locales.set(tag, { parts: parts as MessageParts<TemplateNode[]>, keyIdea, reportAt })
  }
  return {
    locales,
    needs: [...usage.needs.values()],
    profileFields: [...usage.profileFields],
    unguardedProfile: [...usage.unguardedProfile],
  }
}

/**
 * Reads the strings of each locale. Every locale must have every string, so that nobody gets a message in two
 * languages.
 */
function readStrings(template: SourceNode, defaultLocale: string): Map<string, Catalog<ParsedText>> {
  const i18n = template.at('i18n')
  const keysOf = ({ value }: SourceNode): string[] => (isMapping(value) ? Object.keys(value) : [])
  const tags = keysOf(i18n).sort()
  const result = new Map<string, Catalog<ParsedText>>()
  if (i18n.value === undefined) return result.set(defaultLocale, new Catalog('string'))
  if (tags.length > MAX_LOCALES) {
    i18n.report('limit', `a template has at most ${MAX_LOCALES} locales`)
    return result
  }
  if (isMapping(i18n.value) && !tags.includes(defaultLocale))
    template
      .at('default_locale')
      .report('missing_locale', `i18n has no "${defaultLocale}"${suggestion(defaultLocale, tags)}`)
  const everyKey = [...new Set(tags.flatMap((tag) => keysOf(i18n.at(tag))))]
  for (const tag of tags) {
    const [node, strings] = [i18n.at(tag), new Catalog<ParsedText>('string')]
    const problem = localeProblem(tag)
    if (problem) node.reportAt('key')('invalid_locale', problem)
    if (!isMapping(node.value))
      node.report('invalid_value', 'expected named strings, such as "greeting: Hello"')
    for (const key of everyKey) {
      strings.define(key, undefined)
      if (isMapping(node.value) && node.at(key).value === undefined)
        node.reportAt('key')('missing_translation', `${tag} lacks the string "${key}"`)
    }
    for (const [key, string] of node.entries(Name)) {
      if (typeof string.value !== 'string')
        string.report('invalid_value', `${key}: expected text; put it in quotes`)
      strings.define(key, parseText(string))
    }
    result.set(tag, strings)
  }
  return result
}

export function localeProblem(tag: string): string | undefined {
  const canonical = canonicalLocale(tag)
  if (!canonical || !/^[a-z]{2,3}(?:-|$)/.test(canonical))
    return `"${tag}" is no language tag, such as en or pt-BR`
  // Only a tag's case and separators are checked, because JavaScript runtimes disagree about which tags are aliases.
  const isMisspelt = tag.includes('_') || (canonical !== tag && canonical.toLowerCase() === tag.toLowerCase())
  return isMisspelt ? `write "${tag}" as "${canonical}"` : undefined
}
