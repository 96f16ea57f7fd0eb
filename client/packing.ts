import type { Bundle } from '../contracts/bundle.ts'
import { samplesEvent } from '../contracts/sampling.ts'
import { toUtf8 } from '../protocols/bytes.ts'
import type { SigningKey } from '../protocols/crypto/keys.ts'
import { seal } from '../protocols/crypto/sealing.ts'
import { PulseError } from '../protocols/errors.ts'
import type { Parcel } from '../protocols/exchanges/delivery.ts'
import {
  type Batch,
  isRevocation,
  type ServiceItem,
  type StreamPosition,
} from '../protocols/telemetry/batch.ts'
import { signMessage } from '../protocols/telemetry/message.ts'
import { type ItemResult, type Outcome, rejected, SAMPLED_OUT } from '../protocols/telemetry/receipt.ts'
import { instant } from '../protocols/time.ts'
import { readReceipt } from './core/receipts.ts'
import type { Route } from './route.ts'

export interface Packed {
  parcel: Parcel
  /** For each item, its result if it was settled here and left out of the parcel. */
  settled: (ItemResult | undefined)[]
  /** Verifies central's receipt. Its results are for all the items, those rejected here included. */
  readReply(reply: Uint8Array): Outcome
}

/** Validates and samples an event and strips its personal fields, before any of it leaves this process. */
function screen(
  item: ServiceItem,
  bundle: Bundle | undefined,
): { item: ServiceItem } | { result: ItemResult } {
  if (!('event_type' in item)) return { item }
  const type = bundle?.eventsByEveryName.get(item.event_type)
  if (!type) return { result: rejected('unknown_event_type', 'the contract has no such event type') }
  const checked = type.validate(item.fields ?? {})
  if ('problem' in checked) return { result: rejected('schema_violation', checked.problem) }
  // Sticky sampling goes by the pseudonym, which only central knows.
  if (!samplesEvent(type, item)) return { result: SAMPLED_OUT }
  return { item: { ...item, fields: checked.fields } }
}

/** Validates, signs and seals a batch for a route. Every attempt does so afresh, under today's keys. */
export async function pack(
  items: ServiceItem[],
  { route, key, stream, now }: { route: Route; key: SigningKey; stream: StreamPosition; now: number },
): Promise<Packed> {
  const { network, channel, contract, registry } = route
  if (contract instanceof PulseError && !items.every(isRevocation)) throw contract
  const bundle = contract instanceof PulseError ? undefined : contract

  const screened = items.map((item) => screen(item, bundle))
  const batch: Batch = {
    version: 1,
    network,
    channel,
    contract_id: items.every(isRevocation) ? null : (bundle?.id ?? null),
    signed_at: instant(now),
    stream,
    items: screened.flatMap((each) => ('item' in each ? [each.item] : [])),
  }
  const body = toUtf8(JSON.stringify(batch))
  const { action_key, sealing_key } = registry.central
  const { sealed, openReply } = await seal(sealing_key, signMessage('batch', key, body))

  const { contract_id } = batch
  return {
    parcel: {
      channel,
      contract_id,
      lane: stream.id,
      sequence: stream.sequence,
      sealed_for: sealing_key,
      sealed,
    },
    settled: screened.map((each) => ('result' in each ? each.result : undefined)),
    readReply(reply) {
      const receipt = readReceipt({ message: openReply(reply) }, action_key, {
        body,
        count: batch.items.length,
      })
      if (receipt.status !== 'processed') return receipt
      let next = 0
      const results = screened.map((each) => ('result' in each ? each.result : receipt.results[next++]))
      return { status: 'processed', results: results as ItemResult[] }
    },
  }
}
