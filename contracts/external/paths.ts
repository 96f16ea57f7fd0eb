import { isMapping } from '../documents/source-node.ts'

/** Stands in a path for every element of a list. */
export const EACH: unique symbol = Symbol('each')

/** A key of an object, an index into a list, or `EACH`. */
export type PathStep = string | number | typeof EACH

/** Where in another system's message a value is, such as `shop.name` or `products[].sku`. */
export interface Path {
  /** Whether the path starts at the message itself, with `$.`. Otherwise it starts at the properties. */
  isFromRoot: boolean
  steps: readonly PathStep[]
}

export const MAX_PATH_STEPS = 16
export const PATH_HINT = 'expected a path such as shop.name, products[].sku or $.context.locale'

const STEP = /(?:^|(?!^)\.)([^.[\]"]+)|\[(\d{0,4})\]|\["([^"]+)"\]/gy

export function parsePath(text: string): Path | undefined {
  const isFromRoot = /^\$[.[]/.test(text)
  const rest = isFromRoot ? text.replace(/^\$\.?/, '') : text
  const found = [...rest.matchAll(STEP)]
  const steps = found.map(([, key, index, quoted]) => key ?? quoted ?? (index ? Number(index) : EACH))
  const isWhole = found.map(([step]) => step).join('') === rest
  return isWhole && typeof steps[0] === 'string' && steps.length <= MAX_PATH_STEPS
    ? { isFromRoot, steps }
    : undefined
}

/** Appends a key to the text of a path, in quotes if it would otherwise be read as several steps. */
export function withKey(path: string, key: string): string {
  if (/[.[\]]/.test(key) || key === '$') return `${path}["${key}"]`
  return path ? `${path}.${key}` : key
}

/**
 * Returns the value at the steps from `at` on, or undefined if there is none. Several `EACH` steps give one flat
 * list. An element that lacks the value gives null if `keepsGaps`, and is otherwise left out.
 */
export function valueAt(holder: unknown, steps: readonly PathStep[], keepsGaps = false, at = 0): unknown {
  let value = holder
  for (let next = at; next < steps.length; next++) {
    const step = steps[next] as PathStep
    if (typeof step === 'string')
      value = isMapping(value) && Object.hasOwn(value, step) ? value[step] : undefined
    else if (!Array.isArray(value)) return undefined
    else if (step !== EACH) value = value[step]
    else {
      const each = value.map((element) => valueAt(element, steps, keepsGaps, next + 1))
      if (steps.includes(EACH, next + 1)) return each.flatMap((inner) => inner ?? [])
      return keepsGaps ? each.map((element) => element ?? null) : each.filter((element) => element != null)
    }
  }
  return value
}

/** The paths that a contract reads in one object, as a tree. It finds what else the object holds. */
export class DeclaredPaths {
  readonly #keys = new Map<string, DeclaredPaths>()
  #elements: DeclaredPaths | undefined
  #isWhole = false

  add([step, ...rest]: readonly PathStep[]): void {
    if (step === undefined) this.#isWhole = true
    else if (typeof step === 'string') {
      if (!this.#keys.has(step)) this.#keys.set(step, new DeclaredPaths())
      this.#keys.get(step)?.add(rest)
    } else {
      this.#elements ??= new DeclaredPaths()
      this.#elements.add(rest)
    }
  }

  /** Calls `report` with each key in `value` that no path reads, and with the path of the object that has it. */
  findOthers(value: unknown, report: (path: string, key: string) => void, path = ''): void {
    if (Array.isArray(value)) {
      const elements = this.#elements
      if (elements && !elements.#isWhole)
        for (const each of value) elements.findOthers(each, report, `${path}[]`)
    } else if (isMapping(value)) {
      for (const key in value) {
        const declared = this.#keys.get(key)
        if (!declared) report(path, key)
        else if (!declared.#isWhole) declared.findOthers(value[key], report, withKey(path, key))
      }
    }
  }
}
