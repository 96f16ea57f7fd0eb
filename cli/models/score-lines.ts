import type { Json } from '../../protocols/canonical.ts'

/** A line for each of a snapshot's scores, with its confidence band. */
export function scoreLines(scores: Record<string, Json> | undefined, indent: string): string[] {
  return Object.entries(scores ?? {}).flatMap(([key, value]) => {
    const [low, high] = ['low', 'high'].map((end) => scores?.[key.replace('@', `.${end}@`)])
    if (low === undefined) return []
    return [`${indent}ml.${key} is ${value === null ? 'unknown' : `${value} (${low} to ${high})`}`]
  })
}
