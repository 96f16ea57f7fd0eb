import type { Z3_context, Z3_model, Z3_params, Z3LowLevel } from 'z3-solver'
import type { Assigned, Model, Solver } from '../policy/analysis/solver.ts'
import { SECOND } from '../protocols/time.ts'

type Api = Z3LowLevel['Z3']

/** For one question, in Z3's own units of work, which count the same on every machine. */
export const DEFAULT_STEPS = 2_000_000
/** The clock is a backstop, for the parts of Z3 that count no steps. */
const TIMEOUT = 20 * SECOND
const MAX_UINT = 2 ** 32 - 1

/** Z3's true, as a `Z3_lbool`. Its false is the negative, and 0 is unknown. */
const TRUE = 1

let loading: Promise<Api> | undefined
/** The library runs one check at a time in a process, and throws at a second. */
let queue: Promise<unknown> = Promise.resolve()

function assignmentsIn(z3: Api, context: Z3_context, model: Z3_model): Model {
  const assignments = new Map<string, Assigned>()
  for (let index = 0; index < z3.model_get_num_consts(context, model); index++) {
    const declaration = z3.model_get_const_decl(context, model, index)
    const name = z3.get_symbol_string(context, z3.get_decl_name(context, declaration))
    const value = z3.model_get_const_interp(context, model, declaration)
    if (!value) continue
    const truth: number = z3.get_bool_value(context, value)
    if (truth !== 0) assignments.set(name, truth === TRUE)
    else {
      const isRoot = z3.is_algebraic_number(context, value)
      const rational = isRoot ? z3.get_algebraic_number_lower(context, value, 20) : value
      const [numerator = '0', denominator = '1'] = z3.get_numeral_string(context, rational).split('/')
      assignments.set(name, [BigInt(numerator), BigInt(denominator)])
    }
  }
  return assignments
}

async function check(z3: Api, context: Z3_context, params: Z3_params, script: string): ReturnType<Solver> {
  const solver = z3.mk_simple_solver(context)
  z3.solver_inc_ref(context, solver)
  try {
    z3.solver_set_params(context, solver, params)
    z3.solver_from_string(context, solver, script)
    const failure = z3.get_error_code(context)
    if (failure) throw new Error(`Z3 refused a question: ${z3.get_error_msg(context, failure)}`)
    const answer: number = await z3.solver_check(context, solver)
    if (answer !== TRUE) return answer === -TRUE ? 'unsat' : 'unknown'
    const model = z3.solver_get_model(context, solver)
    z3.model_inc_ref(context, model)
    const assignments = assignmentsIn(z3, context, model)
    z3.model_dec_ref(context, model)
    return assignments
  } finally {
    z3.solver_dec_ref(context, solver)
  }
}

async function open(steps: number): Promise<{ z3: Api; context: Z3_context; params: Z3_params }> {
  loading ??= import('z3-solver').then(async ({ init }) => (await init()).Z3)
  const z3 = await loading
  const config = z3.mk_config()
  const context = z3.mk_context(config)
  z3.del_config(config)
  const params = z3.mk_params(context)
  z3.params_inc_ref(context, params)
  const limits = { rlimit: steps, timeout: Math.ceil(TIMEOUT * Math.max(1, steps / DEFAULT_STEPS)) }
  for (const [name, limit] of Object.entries(limits))
    z3.params_set_uint(context, params, z3.mk_string_symbol(context, name), Math.min(limit, MAX_UINT))
  return { z3, context, params }
}

/** Lends Z3 to `work`. It is loaded at the first question, and each loan starts from a fresh context. */
export function withZ3<T>(work: (solver: Solver) => Promise<T>, steps: number = DEFAULT_STEPS): Promise<T> {
  const result = queue.then(async () => {
    let session: Awaited<ReturnType<typeof open>> | undefined
    try {
      return await work(async (script) => {
        session ??= await open(steps)
        return check(session.z3, session.context, session.params, script)
      })
    } finally {
      session?.z3.params_dec_ref(session.context, session.params)
      session?.z3.del_context(session.context)
    }
  })
  queue = result.catch(() => undefined)
  return result
}
