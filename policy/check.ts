import { type Report, suggestion } from './catalog.ts'
import { FUNCTIONS, UNSUPPORTED_FUNCTIONS } from './functions.ts'
import { SyntaxMistake } from './lexer.ts'
import { resolveName, type Scope } from './names.ts'
import { OPERATORS, type Operator } from './operators.ts'
import { type Expression, parseExpression } from './parser.ts'
import type { Term } from './term.ts'
import { DURATION_HINT, parseDuration, parseInstant } from './time.ts'
import { BOOLEAN, type Type } from './types.ts'

/** Gives the reporter for an offset into the expression's text. */
export type ReportAt = (offset: number) => Report

/** Parses and type-checks a condition, reporting all its mistakes. A faulty one may yield nothing. */
export function checkCondition(source: string, scope: Scope, reportAt: ReportAt): Term | undefined {
  try {
    return new Checker(scope, reportAt).checkAs(BOOLEAN, parseExpression(source))
  } catch (error) {
    if (!(error instanceof SyntaxMistake)) throw error
    reportAt(error.at)(error.code, error.message)
    return undefined
  }
}

const NOUNS: Record<Type['kind'], string> = {
  boolean: 'a condition',
  number: 'a number',
  string: 'a string',
  timestamp: 'a timestamp such as "2026-01-31T09:00:00Z"',
  duration: DURATION_HINT,
  subject: 'the word "subject"',
}

/** The types that a quoted literal can stand for. */
const FROM_STRING: Partial<Record<Type['kind'], (text: string) => number | undefined>> = {
  timestamp: parseInstant,
  duration: parseDuration,
}

const isSound = (terms: (Term | undefined)[]): terms is Term[] => !terms.includes(undefined)

class Checker {
  constructor(
    private readonly scope: Scope,
    private readonly reportAt: ReportAt,
  ) {}

  checkAs(type: Type, expression: Expression): Term | undefined {
    const term = this.#check(expression)
    return term && this.#fit(term, type, expression.at)
  }

  #refuse(at: number, code: string, message: string): undefined {
    this.reportAt(at)(code, message)
    return undefined
  }

  #fit(term: Term, type: Type, at: number): Term | undefined {
    if (term.kind === 'constant' && term.type.kind === 'string') {
      const text = term.value as string
      if (type.kind === 'string' && type.among && !type.among.includes(text)) {
        return this.#refuse(at, 'type', `"${text}" is not in the enum${suggestion(text, type.among)}`)
      }
      const value = FROM_STRING[type.kind]?.(text)
      if (value !== undefined) return { kind: 'constant', type, value }
    }
    if (term.type.kind === type.kind) return term
    return this.#refuse(at, 'type', `expected ${NOUNS[type.kind]}, found a ${term.type.kind}`)
  }

  #check(expression: Expression): Term | undefined {
    switch (expression.kind) {
      case 'literal':
        return { kind: 'constant', type: expression.type, value: expression.value }
      case 'name':
        return resolveName(expression, this.scope, this.reportAt(expression.at))
      case 'call':
        return this.#call(expression)
      case 'operation':
        return this.#operation(expression)
      case 'not': {
        const operand = this.checkAs(BOOLEAN, expression.operand)
        return operand && { kind: 'not', type: BOOLEAN, operand }
      }
      default: {
        const operands = expression.operands.map((operand) => this.checkAs(BOOLEAN, operand))
        return isSound(operands) ? { kind: expression.kind, type: BOOLEAN, operands } : undefined
      }
    }
  }

  #operation(expression: Expression & { kind: 'operation' }): Term | undefined {
    const { symbol, at } = expression
    const { accepts, result } = OPERATORS.get(symbol) as Operator
    let left = this.#check(expression.left)
    let right = this.#check(expression.right)
    if (!left || !right) return undefined
    // A literal adapts to what it is compared with, on whichever side it stands.
    const { type } = left.kind === 'constant' ? right : left
    if (!accepts.includes(type.kind)) {
      return this.#refuse(at, 'type', `"${symbol}" does not apply to a ${type.kind}`)
    }
    left = this.#fit(left, type, expression.left.at)
    right = this.#fit(right, type, expression.right.at)
    return left && right && { kind: 'operation', type: result, symbol, left, right }
  }

  #call({ name, operands: given, at }: Expression & { kind: 'call' }): Term | undefined {
    if (UNSUPPORTED_FUNCTIONS.includes(name))
      return this.#refuse(at, 'unsupported', `${name}() is not supported`)
    const callee = FUNCTIONS.get(name)
    if (!callee) {
      return this.#refuse(
        at,
        'unknown_name',
        `unknown function "${name}"${suggestion(name, [...FUNCTIONS.keys()])}`,
      )
    }
    const { parameters, example, result } = callee
    if (given.length !== parameters.length) {
      return this.#refuse(at, 'type', `${name} takes ${parameters.length} arguments, as in ${example}`)
    }
    const operands = given.map((operand, index) => this.checkAs(parameters[index] as Type, operand))
    if (!isSound(operands)) return undefined
    const implement = callee.bind(operands, this.scope, this.reportAt(at))
    return implement && { kind: 'call', type: result, name, operands, implement }
  }
}
