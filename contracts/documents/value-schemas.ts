import * as z from 'zod'
import { DURATION_HINT, parseDuration } from '../../policy/time.ts'
import { isMapping } from './source-node.ts'

// The schemas of values that several of a bundle's documents share.

/** A name must start with a letter, so that it cannot be `__proto__`. */
export const Name = z
  .string()
  .regex(/^[A-Za-z]\w{0,63}$/, 'a name is a letter and then up to 63 letters, digits or underscores')

export const DottedName = z
  .string()
  .regex(
    /^(?=.{1,128}$)[A-Za-z]\w*(?:\.[A-Za-z]\w*)*$/,
    'expected a name such as "usage" or "analytics.usage"',
  )

export { Label } from '../../protocols/names.ts'

export const FreeText = z.string().optional()

/** What other systems call an event type or a purpose. */
export const ExternalNames = z.array(z.string().min(1).max(200)).optional()

export const Mapping = z.custom(isMapping, 'expected keys with values')

export const List = z.array(z.unknown())

/** A duration such as `30d`, parsed into milliseconds. */
export const Duration = z
  .string(`expected ${DURATION_HINT}`)
  .transform(parseDuration)
  .pipe(z.number(`expected ${DURATION_HINT}`).positive('expected a duration longer than zero'))

/** The parameter by which an action names its template. */
export const TEMPLATE_PARAM = 'template_id'

/** The keys that open each of the four contracts. */
export const HEADER = {
  contract: z.string(),
  version: z.string('expected a version such as 1.0.0').min(1),
  description: FreeText,
  notes: FreeText,
}
