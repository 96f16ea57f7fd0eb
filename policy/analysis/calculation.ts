import { MS_PER } from '../time.ts'
import { all, any, type Formula, implies, not, numeral, real, type Script, type Symbolic } from './script.ts'

// The language's arithmetic for the solver: integers as they are, and doubles as reals with a margin.

/** Covers rounding both operands and the result, each by at most one part in 2^53. */
const RELATIVE_ERROR = numeral(2 ** -50)
/** Covers a result that underflows. */
const ABSOLUTE_ERROR = numeral(2 ** -100)
/** Up to here nothing overflows. Beyond it, a result may or may not be unknown. */
const SURELY_FINITE = numeral(2n ** 256n)

const abs = (value: Formula): Formula => `(abs ${value})`

export function calculate(script: Script, symbol: string, a: Symbolic, b: Symbolic): Symbolic {
  const divides = symbol === '/' || symbol === '%'
  const defined = all(a.known, b.known, ...(divides ? [not(`(= ${real(b)} 0.0)`)] : []))
  const isWhole = a.sort === 'Int' && b.sort === 'Int'
  if (symbol === '%') return remainder(script, defined, a, b)

  const sort = isWhole && !divides ? 'Int' : 'Real'
  const operands = sort === 'Int' ? `${a.value} ${b.value}` : `${real(a)} ${real(b)}`
  const ideal = script.define(sort, `(${symbol} ${operands})`)
  const fitsDouble = script.declare('Bool')
  script.assert(any(fitsDouble, `(> ${abs(ideal)} ${SURELY_FINITE})`))
  script.hints.faithful.push(fitsDouble)
  if (sort === 'Int') return script.symbolic(sort, all(defined, fitsDouble), ideal)

  const error = script.declare('Real')
  const size = symbol === '+' || symbol === '-' ? `(+ ${abs(real(a))} ${abs(real(b))})` : abs(ideal)
  script.assert(`(<= ${abs(error)} (+ (* ${RELATIVE_ERROR} ${size}) ${ABSOLUTE_ERROR}))`)
  script.hints.faithful.push(`(= ${error} 0.0)`)
  return script.symbolic(sort, all(defined, fitsDouble), `(+ ${ideal} ${error})`)
}

/** It has the sign of the dividend, where SMT-LIB's `mod` is never negative. */
function remainder(script: Script, known: Formula, a: Symbolic, b: Symbolic): Symbolic {
  if (a.sort === 'Int' && b.sort === 'Int') {
    const size = `(mod ${abs(a.value)} ${b.value})`
    return script.symbolic('Int', known, `(ite (< ${a.value} 0) (- ${size}) ${size})`)
  }
  const value = script.declare('Real')
  const [dividend, divisor] = [real(a), abs(real(b))]
  script.assert(`(<= ${abs(value)} (* ${divisor} (+ 1.0 ${RELATIVE_ERROR})))`)
  script.hints.faithful.push(implies(known, all(`(= ${value} ${dividend})`, `(< ${abs(value)} ${divisor})`)))
  return script.symbolic('Real', known, value)
}

export function daysBetween(script: Script, then: Symbolic, now: Formula): Symbolic {
  const days = script.declare('Int')
  const span = script.define('Real', `(- (to_real ${now}) ${real(then)})`)
  const isFloor = all(`(<= (* ${days} ${MS_PER.d}) ${span})`, `(< ${span} (* (+ ${days} 1) ${MS_PER.d}))`)
  // Below this, dividing whole milliseconds in doubles cannot round up to the next day.
  if (then.sort === 'Int') script.assert(implies(`(< ${abs(span)} ${numeral(1e15)})`, isFloor))
  script.hints.faithful.push(isFloor)
  return { sort: 'Int', known: then.known, value: days }
}
