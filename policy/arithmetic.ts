import { type Exact, exact } from './numbers.ts'

// Integers are exact at any size, and all else is IEEE 754. What no double could hold is unknown.

export type Calculation = (left: Exact, right: Exact) => Exact | undefined

export const isInteger = (value: Exact): boolean => typeof value === 'bigint' || Number.isInteger(value)

function finite(value: Exact): Exact | undefined {
  // JSON cannot keep a negative zero, so none is made.
  return Number.isFinite(Number(value)) ? exact(value) || 0 : undefined
}

function calculation(
  onDoubles: (left: number, right: number) => number,
  onIntegers: (left: bigint, right: bigint) => bigint | undefined,
): Calculation {
  return (left, right) => {
    const near = onDoubles(Number(left), Number(right))
    const isSmall = typeof left === 'number' && typeof right === 'number' && Math.abs(near) < 2 ** 53
    if (isSmall || !Number.isFinite(near) || !isInteger(left) || !isInteger(right)) return finite(near)
    return finite(onIntegers(BigInt(left), BigInt(right)) ?? near)
  }
}

export const add: Calculation = calculation(
  (a, b) => a + b,
  (a, b) => a + b,
)
export const subtract: Calculation = calculation(
  (a, b) => a - b,
  (a, b) => a - b,
)
export const multiply: Calculation = calculation(
  (a, b) => a * b,
  (a, b) => a * b,
)
export const divide: Calculation = calculation(
  (a, b) => a / b,
  (a, b) => (a % b === 0n ? a / b : undefined),
)
export const remainder: Calculation = calculation(
  (a, b) => a % b,
  (a, b) => a % b,
)
