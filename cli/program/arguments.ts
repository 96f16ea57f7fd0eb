import * as z from 'zod'
import { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { describeIssue, type Schema } from '../../protocols/parse.ts'
import { Timestamp } from '../../protocols/timestamps.ts'

export const wrongUsage = (message: string): PulseError => new PulseError('usage', message, 'usage')

/** Checks what was typed on the command line. */
export function argument<S extends Schema>(schema: S, value: unknown, name: string): z.output<S> {
  const result = z.safeParse(schema, value)
  if (!result.success) throw wrongUsage(`${name}: ${describeIssue(result.error)}`)
  return result.data
}

/** Reads a date or a time. A date without a time means midnight in UTC. */
export function dateOrTime(text: string | undefined, name: string): string | undefined {
  return argument(z.optional(Timestamp), text?.replace(/^\d{4}-\d\d-\d\d$/, '$&T00:00:00Z'), name)
}

export function networkOf({ network }: { network?: string }): Id {
  if (!network) throw wrongUsage('give the network id with --network or PULSE_NETWORK')
  return argument(Id, network, '--network')
}
