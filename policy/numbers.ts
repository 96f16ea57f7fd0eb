/**
 * A number in its one form: a bigint from 2^53 up, where doubles start to skip integers. So `===` is
 * exact, as `<` already is between the two types.
 */
export type Exact = number | bigint

export function exact(value: Exact): Exact {
  return value > Number.MAX_SAFE_INTEGER || value < Number.MIN_SAFE_INTEGER ? BigInt(value) : Number(value)
}

/** Reads an integer as it travels in JSON: a number where that is safe, else a decimal string. */
export function integerFromJson(value: unknown): Exact | undefined {
  if (typeof value === 'number') return Number.isSafeInteger(value) ? value : undefined
  if (typeof value !== 'string' || !/^-?[1-9]\d{15,39}$/.test(value)) return undefined
  const integer = exact(BigInt(value))
  return typeof integer === 'bigint' ? integer : undefined
}

/** The digits and power of ten of a decimal numeral, the same however it is written. */
function magnitude(numeral: string): string {
  const [mantissa = '', exponent = '0'] = numeral.replace(/^[-+]/, '').split(/e/i)
  const [whole = '', fraction = ''] = mantissa.split('.')
  const digits = `${whole}${fraction}`.replace(/^0+/, '')
  let end = digits.length
  while (digits[end - 1] === '0') end--
  return end === 0 ? '0' : `${digits.slice(0, end)}e${Number(exponent) + digits.length - fraction.length}`
}

/** Whether a decimal numeral comes back as the same number after being stored in a double. */
export function survivesAsDouble(numeral: string): boolean {
  const value = Number(numeral)
  return Number.isFinite(value) && magnitude(String(value)) === magnitude(numeral)
}
