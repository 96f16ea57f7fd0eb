import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOfBytes } from '../../../protocols/canonical.ts'
import type { SigningKey } from '../../../protocols/crypto/keys.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { parseJson } from '../../../protocols/parse.ts'
import type { Batch } from '../../../protocols/telemetry/batch.ts'
import { signMessage, verifyMessage } from '../../../protocols/telemetry/message.ts'
import { BatchReceipt, type ItemResult } from '../../../protocols/telemetry/receipt.ts'
import type { Connection } from './transport.ts'

/** Either an item to send, or the result of an item that was rejected locally. */
export type CheckedItem = { item: object } | ItemResult

export interface UnsignedBatch {
  key: SigningKey
  /** The random id of the sender's stream, under the name that it has on the wire. */
  lane: string
  sequence: number
  header: Omit<Batch, 'version' | 'items'> & { consent_tokens?: string[] }
  checkedItems: CheckedItem[]
}

/**
 * Signs a batch and sends it. Throws unless the receipt is signed by central, is for exactly these bytes, and
 * has a result for each item. The returned results cover all of `checkedItems`, including those that were not
 * sent.
 */
export async function sendBatch(
  connection: Pick<Connection, 'registry' | 'deliver'>,
  { key, lane, sequence, header, checkedItems }: UnsignedBatch,
  signal: AbortSignal,
  onQueued?: () => void,
): Promise<BatchReceipt> {
  const items = checkedItems.flatMap((each) => ('item' in each ? [each.item] : []))
  const body = toUtf8(JSON.stringify({ version: 1, ...header, items }))
  const sign = (detached: boolean): Uint8Array => signMessage('batch', key, body, detached)
  const outgoing = { body, sign, contract_id: header.contract_id, lane, sequence }
  const incoming = await connection.deliver(outgoing, signal, onQueued)

  const isCentral = (signer: string): boolean => signer === connection.registry.central.action_key
  const signed = verifyMessage('receipt', isCentral, incoming.message, incoming.body)
  const receipt = parseJson(BatchReceipt, signed.body, 'the receipt')
  const isWhole = receipt.status !== 'processed' || receipt.results.length === items.length
  if (receipt.batch !== idOfBytes(body) || !isWhole)
    throw new PulseError('malformed', 'the receipt is for another batch')
  if (receipt.status !== 'processed') return receipt
  let next = 0
  const results = checkedItems.map((each) =>
    'item' in each ? (receipt.results[next++] as ItemResult) : each,
  )
  return { ...receipt, results }
}
