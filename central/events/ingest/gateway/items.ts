import * as z from 'zod'
import { describeIssue } from '../../../../protocols/parse.ts'
import type { Batch } from '../../../../protocols/telemetry/batch.ts'
import {
  PUBLIC_SOURCE,
  PublicItem,
  type RefusalCount,
  RefusalsItem,
  StatementItem,
} from '../../../../protocols/telemetry/gateway.ts'
import { isAnonymous } from '../../../../protocols/telemetry/ids.ts'
import { type ItemResult, rejected } from '../../../../protocols/telemetry/receipt.ts'
import { type ValidatedItem, type ValidationContext, validateBatch } from '../validate.ts'

// Validates the items that only a gateway sends.

const APPLIED: ItemResult = { status: 'applied' }

/**
 * Stands in a batch for an item that cannot be applied as it is. The rest of ingest would pass it over like a
 * rejected one, but `expandGatewayItems` replaces it first.
 */
export class GatewayItem {
  readonly kind = 'rejected'
  readonly result = APPLIED
}

export class Refusals extends GatewayItem {
  constructor(readonly counts: RefusalCount[]) {
    super()
  }
}

export class Statement extends GatewayItem {
  constructor(
    readonly item: StatementItem,
    readonly context: ValidationContext,
    /** Validates an ordinary item as if the statement's sender had sent it. */
    readonly validate: (item: object) => ValidatedItem,
  ) {
    super()
  }
}

const CompiledStatement = z.compile(StatementItem)

const isForGateway = (item: unknown): item is { gateway: unknown } =>
  (item as { gateway?: unknown } | null)?.gateway !== undefined

/**
 * Anyone can send under a public write key. So whatever a gateway lets through, such an item is either an event that
 * allows the source `public`, or a guest's own consent.
 */
function validatePublic(item: unknown, batch: Batch, context: ValidationContext): ValidatedItem {
  const given = typeof item === 'object' && item && 'consent' in item ? { ...item, guest_only: true } : item
  const validated = validateBatch({ ...batch, items: [given] }, context)[0] as ValidatedItem
  if (validated.kind === 'event' || (validated.kind === 'consent' && isAnonymous(validated.person))) {
    validated.tenant = undefined
    return validated
  }
  const result = rejected('source_not_allowed', "a public write key gives only events and a guest's consent")
  const refusal: ValidatedItem = validated.kind === 'rejected' ? validated : { kind: 'rejected', result }
  return Object.assign(refusal, { source: PUBLIC_SOURCE })
}

/** Like `validateBatch`, for a batch that may come from a gateway. A device's never does. */
export function validateItems(batch: Batch, context: ValidationContext): ValidatedItem[] {
  if (context.person || !batch.items.some(isForGateway)) return validateBatch(batch, context)
  const asPublic = { ...context, source: PUBLIC_SOURCE }
  const validators = {
    secret: (item: unknown) => validateBatch({ ...batch, items: [item] }, context)[0] as ValidatedItem,
    public: (item: unknown) => validatePublic(item, batch, asPublic),
  }
  const validateOwn = (item: { gateway: unknown }): ValidatedItem => {
    const schema =
      item.gateway === 'public' ? PublicItem : item.gateway === 'refusals' ? RefusalsItem : CompiledStatement
    const { data, error } = schema.safeParse(item)
    if (error) return { kind: 'rejected', result: rejected('malformed', describeIssue(error)) }
    if (data.gateway === 'public') return validators.public(data.item)
    if (data.gateway === 'refusals') return new Refusals(data.counts)
    return data.is_public
      ? new Statement(data, asPublic, validators.public)
      : new Statement(data, context, validators.secret)
  }
  const ordinary = validateBatch(
    { ...batch, items: batch.items.filter((item) => !isForGateway(item)) },
    context,
  )
  let next = 0
  return batch.items.map((item) =>
    isForGateway(item) ? validateOwn(item) : (ordinary[next++] as ValidatedItem),
  )
}
