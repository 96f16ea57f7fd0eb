import { idOfBytes } from '../../protocols/canonical.ts'
import type { PublicKey } from '../../protocols/crypto/keys.ts'
import { PulseError } from '../../protocols/errors.ts'
import { parseJson } from '../../protocols/parse.ts'
import { verifyMessage } from '../../protocols/telemetry/message.ts'
import { BatchReceipt } from '../../protocols/telemetry/receipt.ts'
import type { Incoming } from './transport.ts'

/** Throws unless central signed the receipt, for these very bytes and with a result for each item. */
export function readReceipt(
  { message, body }: Incoming,
  actionKey: PublicKey,
  sent: { body: Uint8Array; count: number },
): BatchReceipt {
  const signed = verifyMessage('receipt', (signer) => signer === actionKey, message, body)
  const receipt = parseJson(BatchReceipt, signed.body, 'the receipt')
  const isWhole = receipt.status !== 'processed' || receipt.results.length === sent.count
  if (receipt.batch !== idOfBytes(sent.body) || !isWhole)
    throw new PulseError('malformed', 'the receipt answers another batch')
  return receipt
}
