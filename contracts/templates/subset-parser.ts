import { type Catalog, nearestName, type ReportProblem } from '../../policy/catalog.ts'
import { parseDuration } from '../../policy/time.ts'
import { type BlockScope, isGroup, type ResolvedName, resolve, type TemplateNames, TOP } from './names.ts'
import type { ParsedText } from './syntax.ts'
import { escapeHtml, type TemplateNode, type TemplateValue, UNSUBSCRIBE_URL, type ValuePath } from './tree.ts'

export const MAX_BLOCK_DEPTH = 8
/** The size limit for all of a template's locales together, with their strings inserted. */
export const MAX_TEMPLATE_SIZE = 1_000_000
const TAG_SIZE = 20

const BLOCKS = ['if', 'unless', 'each', 'with']
const HELPERS = ['format_date', 'lookup']

/** What is collected while all the texts of one template are parsed. */
export interface TemplateUsage {
  size: number
  /** The parameters that are printed outside any block that checks that they have a value. */
  needs: Map<string, ValuePath>
  /** The names of the profile values that are read. */
  profileFields: Set<string>
  /** Those of them that are printed outside any block that checks that they have a value. */
  unguardedProfile: Set<string>
}

const nameOf = ({ path }: hbs.AST.MustacheStatement | hbs.AST.BlockStatement): string =>
  String((path as hbs.AST.PathExpression).original)

/**
 * Turns the Handlebars syntax of one part into the tree for one locale. It refuses everything outside the subset that
 * Pulse allows.
 */
export class SubsetParser {
  constructor(
    private readonly names: TemplateNames,
    private readonly strings: Catalog<ParsedText>,
    private readonly usage: TemplateUsage,
    private readonly isHtml: boolean,
  ) {}

  read(source: ParsedText): TemplateNode[] {
    return this.#program(source.program, source, TOP)
  }

  #program(program: hbs.AST.Program | undefined, source: ParsedText, scope: BlockScope): TemplateNode[] {
    return (program?.body ?? []).flatMap((statement): TemplateNode[] => {
      if (this.usage.size > MAX_TEMPLATE_SIZE) return []
      this.usage.size += TAG_SIZE
      switch (statement.type) {
        case 'CommentStatement':
          return []
        case 'ContentStatement': {
          const { value } = statement as hbs.AST.ContentStatement
          this.usage.size += value.length
          return [{ kind: 'text', text: this.isHtml && scope.isInString ? escapeHtml(value) : value }]
        }
        case 'MustacheStatement':
          return this.#tag(statement as hbs.AST.MustacheStatement, source, scope)
        case 'BlockStatement':
          return this.#block(statement as hbs.AST.BlockStatement, source, scope)
        default:
          source.reportAt(statement)('forbidden_syntax', 'partials and decorators are not allowed')
          return []
      }
    })
  }

  #name(given: hbs.AST.Node | undefined, scope: BlockScope, report: ReportProblem): ResolvedName | undefined {
    if (given?.type !== 'PathExpression')
      return void report(
        'forbidden_syntax',
        'expected a name such as params.name, without quotes or brackets',
      )
    const named = resolve(given as hbs.AST.PathExpression, scope, this.names, report)
    if (named?.path[0] === 'profile' && named.path[1]) this.usage.profileFields.add(named.path[1])
    if (named?.path[0] !== 'i18n' || !scope.isInString) return named
    return void report('wrong_scope', 'a string of i18n cannot read another')
  }

  /** Checks a name that must have a single value when the template is rendered. */
  #value(
    named: ResolvedName | undefined,
    scope: BlockScope,
    report: ReportProblem,
  ): ResolvedName | undefined {
    if (!named) return undefined
    const name = named.path.join('.')
    if (isGroup(named) || named.type?.element || named.path[0] === 'i18n')
      return void report('type', 'expected a single value here; go through a list or a map with #each')
    if (scope.guarded.includes(name)) return named
    if (named.path[0] === 'params') this.usage.needs.set(name, named.path.slice(1))
    if (named.path[0] === 'profile') this.usage.unguardedProfile.add(name)
    if (named.path[0] === 'subject')
      report('unguarded_value', `${name} is unknown for some people; put it inside {{#if ${name}}}`)
    if (name === UNSUBSCRIBE_URL && !this.names.isRevocable)
      report(
        'wrong_scope',
        `an ${name} revokes its action's requires_consent; give it one, or remove the link`,
      )
    return named
  }

  #tag(tag: hbs.AST.MustacheStatement, source: ParsedText, scope: BlockScope): TemplateNode[] {
    const report = source.reportAt(tag)
    if (!tag.escaped) report('unescaped_value', 'a value is always escaped; write it as {{name}}')
    if (tag.params.length > 0 || tag.hash || HELPERS.includes(nameOf(tag))) {
      const value = this.#call(tag, scope, report)
      return value ? [{ kind: 'print', value, report }] : []
    }
    const named = this.#name(tag.path, scope, report)
    const [root, key] = named?.path ?? []
    if (root === 'i18n' && key !== undefined) {
      const string = this.strings.find(key, report)
      const inside = { ...scope, contexts: TOP.contexts, isInString: true }
      return string ? this.#program(string.program, string, inside) : []
    }
    const path = this.#value(named, scope, report)?.path
    return path ? [{ kind: 'print', value: { kind: 'path', path }, report }] : []
  }

  #call(tag: hbs.AST.MustacheStatement, scope: BlockScope, report: ReportProblem): TemplateValue | undefined {
    const [helper, [first, second]] = [nameOf(tag), tag.params]
    if (!HELPERS.includes(helper)) return refuseHelper(helper, HELPERS, report)
    const example = helper === 'lookup' ? 'lookup params.prices params.plan' : "format_date now '+7d'"
    const misused = (): undefined => void report('type', `write it as in {{${example}}}`)
    if (tag.hash || !first || tag.params.length > 2) return misused()
    const named = this.#name(first, scope, report)
    if (!named) return undefined
    if (helper === 'lookup') {
      if (!second || !named.type?.key || named.type.element?.element) return misused()
      const key = this.#value(this.#name(second, scope, report), scope, report)
      this.#value({ path: named.path }, scope, report)
      return key && { kind: 'lookup', path: named.path, key: key.path }
    }
    const shift = second ? String((second as hbs.AST.StringLiteral).value) : '+0d'
    const ms = /^[+-]/.test(shift) ? parseDuration(shift.slice(1)) : undefined
    if (ms === undefined || (named.path[0] !== 'now' && named.type?.inRules.kind !== 'timestamp'))
      return misused()
    this.#value(named, scope, report)
    return { kind: 'date', path: named.path, shiftMs: shift.startsWith('-') ? -ms : ms }
  }

  #block(block: hbs.AST.BlockStatement, source: ParsedText, scope: BlockScope): TemplateNode[] {
    const [helper, report] = [nameOf(block), source.reportAt(block)]
    const named = this.#subjectOf(block, scope, report)
    if (!named) {
      // The branches of a condition with a mistake are still checked, because the condition does not change what
      // their names mean.
      if (scope.depth < MAX_BLOCK_DEPTH && (helper === 'if' || helper === 'unless'))
        for (const branch of [block.program, block.inverse])
          this.#program(branch, source, { ...scope, depth: scope.depth + 1 })
      return []
    }
    const { path, type } = named
    const outside = { ...scope, depth: scope.depth + 1 }
    const inside = { ...outside, guarded: [...scope.guarded, path.join('.')] }
    if (helper === 'with') inside.contexts = [named, ...scope.contexts]
    if (helper === 'each')
      inside.contexts = [{ path: [`#${inside.loops++}`, 'item'], type: type?.element }, ...scope.contexts]
    const [yes, no] = helper === 'unless' ? [block.inverse, block.program] : [block.program, block.inverse]
    const [body, otherwise] = [this.#program(yes, source, inside), this.#program(no, source, outside)]
    return isGroup(named)
      ? body
      : [{ kind: helper === 'each' ? 'each' : 'if', path, body, otherwise, report }]
  }

  #subjectOf(
    block: hbs.AST.BlockStatement,
    scope: BlockScope,
    report: ReportProblem,
  ): ResolvedName | undefined {
    const helper = nameOf(block)
    if (!BLOCKS.includes(helper)) return refuseHelper(helper, BLOCKS, report)
    if (scope.depth >= MAX_BLOCK_DEPTH)
      return void report('limit', `blocks nest at most ${MAX_BLOCK_DEPTH} deep`)
    if (block.params.length !== 1 || block.hash || block.program?.blockParams)
      return void report('forbidden_syntax', `#${helper} takes one name and nothing else`)
    const named = this.#name(block.params[0], scope, report)
    if (!named || (helper === 'with' && isGroup(named))) return named
    if (helper === 'each' && !named.type?.element)
      return void report('type', '#each goes through a list or a map')
    if (isGroup(named) || named.path[0] === 'i18n')
      return void report('type', 'this always has a value, so the block has no effect')
    return named
  }
}

function refuseHelper(name: string, allowed: string[], report: ReportProblem): undefined {
  const match = nearestName(name, allowed)
  const hint = match
    ? `did you mean "${match}"?`
    : `there are only #${BLOCKS.join(', #')}, ${HELPERS.join(' and ')}`
  return void report('forbidden_helper', `"${name}" is not allowed here; ${hint}`)
}
