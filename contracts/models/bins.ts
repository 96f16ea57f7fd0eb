import * as z from 'zod'

/** A set of bins fits in 32 bits. The first holds the unknown values. */
export const MAX_BINS = 32
export const MAX_CATEGORY_LENGTH = 128

/** What a model is shown of one input. Null is unknown. */
export type Cell = number | string | null

export const Cuts = z
  .array(z.number())
  .max(MAX_BINS - 2)
  .refine(
    (cuts) => cuts.every((cut, index) => cut > (cuts[index - 1] ?? -Infinity)),
    'expected rising numbers',
  )

export const Categories = z.array(z.string().max(MAX_CATEGORY_LENGTH)).max(MAX_BINS - 2)

/** After the unknown, a bin up to each cut or for each category, and a last one for everything else. */
export type Binning = { cuts: number[] } | { categories: string[] }

export function binCount(binning: Binning): number {
  return ('cuts' in binning ? binning.cuts : binning.categories).length + 2
}

export function binOf(binning: Binning, cell: Cell): number {
  if (cell === null) return 0
  const index =
    'cuts' in binning
      ? binning.cuts.findIndex((cut) => (cell as number) <= cut)
      : binning.categories.indexOf(String(cell))
  return index < 0 ? binCount(binning) - 1 : index + 1
}
