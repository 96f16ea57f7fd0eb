/** A truth value, or a number as an exact fraction. */
export type Assigned = boolean | readonly [numerator: bigint, denominator: bigint]

/** By the name of a constant. One that is missing can have any value. */
export type Model = ReadonlyMap<string, Assigned>

/** Finds a model of SMT-LIB 2 declarations and assertions. It says `unknown` when it gives up. */
export type Solver = (script: string) => Promise<Model | 'unsat' | 'unknown'>
