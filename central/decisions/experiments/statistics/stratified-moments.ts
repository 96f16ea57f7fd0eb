/** Running means and co-moments of an outcome `y` and what preceded it, `x`. Chan's updates keep them accurate. */
export class Moments {
  n = 0
  y = 0
  x = 0
  yy = 0
  xx = 0
  xy = 0
  isBinary = true

  add(y: number, x: number): void {
    this.merge({ n: 1, y, x, yy: 0, xx: 0, xy: 0, isBinary: y === 0 || y === 1 })
  }

  merge(other: Pick<Moments, 'n' | 'y' | 'x' | 'yy' | 'xx' | 'xy' | 'isBinary'>): this {
    if (other.n === 0) return this
    const [n, dy, dx] = [this.n + other.n, other.y - this.y, other.x - this.x]
    const weight = (this.n * other.n) / n
    this.yy += other.yy + dy * dy * weight
    this.xx += other.xx + dx * dx * weight
    this.xy += other.xy + dx * dy * weight
    this.y += (dy * other.n) / n
    this.x += (dx * other.n) / n
    this.n = n
    this.isBinary &&= other.isBinary
    return this
  }

  /** The sample variance of `y - slope * x`. */
  variance(slope = 0): number {
    return Math.max(0, this.yy - 2 * slope * this.xy + slope * slope * this.xx) / (this.n - 1)
  }
}

export const mergeMoments = (all: readonly Moments[]): Moments =>
  all.reduce((sum, each) => sum.merge(each), new Moments())

/** One metric over the people of an experiment. Those who were assigned under the same weights form a stratum. */
export class StratifiedMoments {
  readonly #strata = new Map<string, Moments[]>()

  /** Adds one person. Variants are given by their index, and 0 is the control. */
  add(variant: number, outcome: number, before = 0, stratum = ''): void {
    this.#cell(stratum, variant).add(outcome, before)
  }

  merge(other: StratifiedMoments): void {
    for (const [stratum, cells] of other.#strata)
      for (const [variant, cell] of cells.entries()) this.#cell(stratum, variant).merge(cell)
  }

  /** Returns a variant's moments in each stratum. */
  cellsOf(variant: number): Moments[] {
    return Array.from(this.#strata.values(), (cells) => cells[variant] ?? new Moments())
  }

  of(variant: number): Moments {
    return mergeMoments(this.cellsOf(variant))
  }

  get everyone(): Moments {
    return mergeMoments([...this.#strata.values()].flat())
  }

  #cell(stratum: string, variant: number): Moments {
    let cells = this.#strata.get(stratum)
    if (!cells) {
      cells = []
      this.#strata.set(stratum, cells)
    }
    while (cells.length <= variant) cells.push(new Moments())
    return cells[variant] as Moments
  }
}
