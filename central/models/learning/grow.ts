import { MAX_BINS, MIN_GROUP } from '../../../contracts/models/bins.ts'
import type { Tree } from '../../../contracts/models/trees.ts'

const DEPTH = 3
const LEARNING_RATE = 0.05
/** Added to each leaf's hessian, which pulls small leaves towards zero. */
const L2 = 5

/** A person's bins, and the first and second derivatives of the loss at their score so far. */
export interface Point {
  row: Uint8Array
  gradient: number
  hessian: number
}

interface Sums {
  people: number
  gradient: number
  hessian: number
}

interface Split {
  input: number
  bins: number
  gain: number
}

const merit = (gradient: number, hessian: number): number => gradient ** 2 / (hessian + L2)

/** Three numbers for each bin of each input: its people, gradient and hessian. */
function histogramOf(points: readonly Point[], inputs: number): Float64Array {
  const histogram = new Float64Array(inputs * MAX_BINS * 3)
  for (const { row, gradient, hessian } of points) {
    for (let input = 0; input < inputs; input++) {
      const at = (input * MAX_BINS + (row[input] as number)) * 3
      ;(histogram[at] as number) += 1
      ;(histogram[at + 1] as number) += gradient
      ;(histogram[at + 2] as number) += hessian
    }
  }
  return histogram
}

type Bin = Sums & { bin: number }

function binsOf(histogram: Float64Array, input: number): Bin[] {
  const bins: Bin[] = []
  for (let bin = 0, at = input * MAX_BINS * 3; bin < MAX_BINS; bin++, at += 3) {
    const people = histogram[at] as number
    if (people > 0)
      bins.push({ bin, people, gradient: histogram[at + 1] as number, hessian: histogram[at + 2] as number })
  }
  return bins
}

/**
 * The orders in which a prefix of the bins is the best split. Categories go by their mean gradient (Fisher,
 * 1958). Numbers keep their order, with the unknown tried at either end.
 */
function ordersOf(bins: Bin[], isCategory: boolean): Bin[][] {
  const mean = ({ gradient, hessian }: Sums): number => gradient / (hessian + L2)
  if (isCategory) return [bins.sort((a, b) => mean(a) - mean(b))]
  return bins[0]?.bin === 0 ? [bins, [...bins.slice(1), bins[0]]] : [bins]
}

function bestSplit(points: readonly Point[], all: Sums, categories: readonly boolean[]): Split | undefined {
  const histogram = histogramOf(points, categories.length)
  const whole = merit(all.gradient, all.hessian)
  let best: Split | undefined
  for (const [input, isCategory] of categories.entries()) {
    const present = binsOf(histogram, input)
    const seen = present.reduce((set, { bin }) => set | (1 << bin), 0)
    for (const order of ordersOf(present, isCategory)) {
      let [people, gradient, hessian, bins] = [0, 0, 0, 0]
      for (const each of order) {
        people += each.people
        gradient += each.gradient
        hessian += each.hessian
        bins |= 1 << each.bin
        if (people < MIN_GROUP || all.people - people < MIN_GROUP) continue
        const gain = merit(gradient, hessian) + merit(all.gradient - gradient, all.hessian - hessian) - whole
        if (gain <= (best?.gain ?? 1e-9)) continue
        // A bin that nobody here is in goes with its neighbours, or else with the majority. So the set
        // tells nothing of which rare bins had someone.
        const lower = isCategory ? 0 : (2 ** (each.bin + 1) - 2) | 0
        const strays = 2 * people >= all.people ? ~seen & (isCategory ? -1 : 1) : 0
        best = { input, bins: bins | lower | strays, gain }
      }
    }
  }
  return best
}

/** One step of Newton's method as a small tree. What its splits gain is added to `gains`, by input. */
export function grow(
  points: readonly Point[],
  categories: readonly boolean[],
  gains: number[],
  depth = 0,
): Tree {
  const all: Sums = { people: points.length, gradient: 0, hessian: 0 }
  for (const { gradient, hessian } of points) {
    all.gradient += gradient
    all.hessian += hessian
  }
  const split = depth < DEPTH && all.people >= 2 * MIN_GROUP && bestSplit(points, all, categories)
  if (!split) return (-LEARNING_RATE * all.gradient) / (all.hessian + L2)

  const { input, bins, gain } = split
  ;(gains[input] as number) += gain
  const [left, right]: [Point[], Point[]] = [[], []]
  for (const point of points) ((bins >>> (point.row[input] as number)) & 1 ? left : right).push(point)
  return {
    input,
    bins,
    left: grow(left, categories, gains, depth + 1),
    right: grow(right, categories, gains, depth + 1),
  }
}
