// The discrete Laplace distribution, drawn exactly and with integers alone: algorithms 1 and 2 of Canonne,
// Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020). Noise from floating point has
// gaps, which give the true value away.

/** Gives 64 uniform bits. */
export type Entropy = () => bigint

export const systemEntropy: Entropy = () => crypto.getRandomValues(new BigUint64Array(1))[0] as bigint

const SPAN = 1n << 64n

/** Uniform from 0 up to `bound`, which is left out. The draws that would favour low values are refused. */
function below(bound: bigint, entropy: Entropy): bigint {
  for (;;) {
    const draw = entropy()
    if (draw < SPAN - (SPAN % bound)) return draw % bound
  }
}

/** True with the probability exp(-n/d), for n ≤ d. */
function bernoulliExp(n: bigint, d: bigint, entropy: Entropy): boolean {
  let k = 1n
  while (below(d * k, entropy) < n) k++
  return k % 2n === 1n
}

/** An integer x, with a probability in proportion to exp(-|x| s/t). Both are positive, and t is under 2^48. */
export function discreteLaplace(t: bigint, s: bigint, entropy: Entropy): number {
  for (;;) {
    const u = below(t, entropy)
    if (!bernoulliExp(u, t, entropy)) continue
    let v = 0n
    while (bernoulliExp(1n, 1n, entropy)) v++
    const size = (u + t * v) / s
    const isNegative = below(2n, entropy) === 1n
    // Zero would otherwise come up under both signs.
    if (!isNegative || size > 0n) return Number(isNegative ? -size : size)
  }
}
