import { SyntaxMistake, type Token, tokenize } from './lexer.ts'
import type { Exact } from './numbers.ts'
import { OPERATORS } from './operators.ts'
import type { Known, Type } from './types.ts'

export const MAX_EXPRESSION_LENGTH = 2000
export const MAX_EXPRESSION_DEPTH = 32

export type Expression = { at: number } & (
  | { kind: 'literal'; type: Type; value: Known }
  | { kind: 'name'; path: string; version: number | undefined }
  | { kind: 'call'; name: string; operands: Expression[] }
  | { kind: 'operation'; symbol: string; left: Expression; right: Expression }
  | { kind: 'not'; operand: Expression }
  | { kind: 'all' | 'any'; operands: Expression[] }
)

const NOT_PRECEDENCE = 3
const KEYWORDS = ['and', 'or', 'not']

/** Habits from other languages, and what to write here. */
const HABITS = new Map(
  Object.entries({ '=': '==', '===': '==', '!==': '!=', '&&': 'and', '||': 'or', '!': 'not' }),
)
const UNSUPPORTED = ['+', '-', '*', '/', '%', 'in']

/** Throws a `SyntaxMistake` at the first thing wrong. */
export function parseExpression(source: string): Expression {
  if (source.length > MAX_EXPRESSION_LENGTH) {
    throw new SyntaxMistake(`an expression has at most ${MAX_EXPRESSION_LENGTH} characters`, 0, 'limit')
  }
  return new Parser(tokenize(source)).whole()
}

function unexpected({ kind, text, at }: Token, wanted: string): SyntaxMistake {
  if (UNSUPPORTED.includes(text)) {
    return new SyntaxMistake(`the operator "${text}" is not supported`, at, 'unsupported')
  }
  const meant = HABITS.get(text) ?? KEYWORDS.find((word) => word !== text && word === text.toLowerCase())
  if (meant) return new SyntaxMistake(`write "${meant}" instead of "${text}"`, at)
  return new SyntaxMistake(`expected ${wanted}, found ${kind === 'end' ? 'the end' : text}`, at)
}

/** Recursive descent for the logic, and precedence climbing over the table of operators. */
class Parser {
  #index = 0
  #depth = 0

  constructor(private readonly tokens: readonly Token[]) {}

  whole(): Expression {
    const expression = this.#any()
    if (this.#next.kind !== 'end') throw unexpected(this.#next, 'an operator')
    return expression
  }

  get #next(): Token {
    return this.tokens[this.#index] as Token
  }

  #take(text: string): boolean {
    if (this.#next.text !== text) return false
    this.#index++
    return true
  }

  #close(): void {
    if (!this.#take(')')) throw unexpected(this.#next, '")"')
  }

  #nested(parse: () => Expression): Expression {
    if (++this.#depth > MAX_EXPRESSION_DEPTH) {
      const message = `an expression nests at most ${MAX_EXPRESSION_DEPTH} deep`
      throw new SyntaxMistake(message, this.#next.at, 'limit')
    }
    const expression = parse()
    this.#depth--
    return expression
  }

  #junction(kind: 'all' | 'any', word: string, operand: () => Expression): Expression {
    const first = operand()
    const operands = [first]
    while (this.#take(word)) operands.push(operand())
    return operands.length === 1 ? first : { kind, at: first.at, operands }
  }

  #any(): Expression {
    return this.#junction('any', 'or', () => this.#junction('all', 'and', () => this.#not()))
  }

  #not(): Expression {
    const { at } = this.#next
    if (!this.#take('not')) return this.#operation(NOT_PRECEDENCE)
    return { kind: 'not', at, operand: this.#nested(() => this.#not()) }
  }

  #operation(above: number): Expression {
    let left = this.#operand()
    let isComparison = false
    for (;;) {
      const { text: symbol, at } = this.#next
      const operator = OPERATORS.get(symbol)
      if (!operator || operator.precedence <= above) return left
      if (isComparison) throw new SyntaxMistake('comparisons do not chain; join them with "and"', at)
      isComparison = operator.isComparison
      this.#index++
      left = { kind: 'operation', at, symbol, left, right: this.#operation(operator.precedence) }
    }
  }

  #operand(): Expression {
    if (this.#take('(')) {
      const inner = this.#nested(() => this.#any())
      this.#close()
      return inner
    }
    if (this.#next.text === '-') return this.#negative()
    const token = this.#next
    const { text, at } = token
    if (token.kind === 'literal') {
      this.#index++
      return { kind: 'literal', at, type: token.type, value: token.value }
    }
    if (token.kind !== 'word' || KEYWORDS.includes(text)) throw unexpected(token, 'a name or a value')
    this.#index++
    if (this.#take('(')) return { kind: 'call', at, name: text, operands: this.#arguments() }
    const [, path, version] = /^(\w+(?:\.\w+)*)(?:@v(\d+))?$/.exec(text) ?? []
    if (!path) throw new SyntaxMistake(`${text} is not a name such as subject.features.order_count@v1`, at)
    return { kind: 'name', at, path, version: version === undefined ? undefined : Number(version) }
  }

  #negative(): Expression {
    const { at } = this.#next
    this.#index++
    const token = this.#next
    if (token.kind !== 'literal' || token.type.kind !== 'number')
      throw unexpected(token, 'a number after "-"')
    this.#index++
    return { kind: 'literal', at, type: token.type, value: -(token.value as Exact) }
  }

  #arguments(): Expression[] {
    const operands: Expression[] = []
    if (this.#take(')')) return operands
    do operands.push(this.#nested(() => this.#any()))
    while (this.#take(','))
    this.#close()
    return operands
  }
}
