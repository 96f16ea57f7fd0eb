import type { Bundle } from '../../../contracts/bundle.ts'
import type { Peer } from '../../../dht/peer.ts'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOfBytes } from '../../../protocols/canonical.ts'
import type { SigningKey } from '../../../protocols/crypto/keys.ts'
import type { OpeningKey, SealingKey } from '../../../protocols/crypto/sealing.ts'
import { DEVICE_SOURCE, DeviceBatch } from '../../../protocols/devices/batch.ts'
import { PulseError } from '../../../protocols/errors.ts'
import {
  type BatchResponse,
  type SealedBatch,
  unsignedResponse,
} from '../../../protocols/exchanges/delivery.ts'
import { parseJson } from '../../../protocols/parse.ts'
import type { Registry } from '../../../protocols/records/registry.ts'
import { Batch } from '../../../protocols/telemetry/batch.ts'
import { readMessage, signMessage, type Unverified } from '../../../protocols/telemetry/message.ts'
import type { BatchReceipt, Outcome } from '../../../protocols/telemetry/receipt.ts'
import { type Clock, instant } from '../../../protocols/time.ts'
import { ABSENCE_REASONS, absent, type Device, type DeviceDirectory } from '../../people/devices/directory.ts'
import type { SenderLimits } from '../../people/devices/limits.ts'
import { tokenCheckOf } from '../../people/devices/token-check.ts'
import type { Handle } from '../../people/identity/identifiers.ts'
import type { Subject } from '../../people/subjects/subjects.ts'
import { type BatchRejection, refused } from './contract-cache.ts'
import { inOrder } from './in-order.ts'
import type { IngestWriter, RelayMetadata } from './writer.ts'

const RELAY_OUTCOMES = { processed: 'final', refused: 'final', resend: 'resend', later: 'later' } as const

/** Central's keys as the registry in force names them. */
export interface KeysInUse {
  readonly action: SigningKey | undefined
  /**
   * Finds the key that opens a sealed message. Retired keys count too, because batches sealed for them may
   * still wait at a relay.
   */
  opening(key: SealingKey): OpeningKey | undefined
}

export function actionKeyOf({ action }: KeysInUse): SigningKey {
  if (!action)
    throw new PulseError('wrong_keys', 'central lacks the action key that the registry names', 'unknown')
  return action
}

/**
 * Whether a batch withdraws any consent that the person still gives. Such a batch is exempt from the device's
 * normal limit, and one that only repeats a revocation is not.
 */
function withdrawsAnything(items: unknown[], { consent }: Subject, bundle: Bundle | undefined): boolean {
  const granted = [...(bundle?.purposes.values() ?? [])].filter((purpose) => consent.holds(purpose))
  const sent = items as ({ consent?: Record<string, unknown> } | null)[]
  return !bundle || sent.some((item) => granted.some(({ name }) => item?.consent?.[name] === false))
}

export interface BatchReceiverInit {
  peer: Peer
  writer: IngestWriter
  keys: KeysInUse
  directory: DeviceDirectory
  limits: SenderLimits
  realBundle(): Promise<Bundle | undefined>
  clock: Clock
}

export interface SignedBatchOutcome {
  outcome: Outcome
  /** The receipt's JSON. */
  body: Uint8Array
}

/**
 * Receives batches over libp2p and over HTTP. It decrypts and verifies each, passes it to the writer, and
 * signs the receipt.
 */
export class BatchReceiver {
  // Opening and verifying are asynchronous, and must not let a later batch overtake an earlier one.
  readonly #opened = inOrder()
  readonly #verified = inOrder()

  constructor(private readonly init: BatchReceiverInit) {}

  /** Throws unless a service or a device signed the message. `detachedBody` goes with a detached signature. */
  async accept(
    bytes: Uint8Array,
    detachedBody?: Uint8Array,
    relayed?: RelayMetadata,
  ): Promise<SignedBatchOutcome> {
    const { registry } = this.init.peer.ledger
    if (!registry) throw new PulseError('no_registry', 'central has no registry yet', 'unknown')
    const message = readMessage('batch', bytes, detachedBody)
    const service = registry.services.find(({ key }) => key === message.signer)
    const outcome = await (service
      ? this.#fromService(message, service, relayed)
      : this.#fromDevice(message, relayed))
    const received_at = instant(this.init.clock())
    const receipt: BatchReceipt = { version: 1, batch: idOfBytes(message.body), received_at, ...outcome }
    return { outcome, body: toUtf8(JSON.stringify(receipt)) }
  }

  sign(receipt: Uint8Array, detached: boolean): Uint8Array {
    return signMessage('receipt', actionKeyOf(this.init.keys), receipt, detached)
  }

  async acceptSealed(
    relay: string,
    { sealed, sealed_for, delay, lost_from }: SealedBatch,
  ): Promise<BatchResponse> {
    const { keys, peer } = this.init
    const key = keys.opening(sealed_for)
    // A key that a registry names may still be put back, so the relay is told to keep its batches.
    if (!key && peer.ledger.registries.some(({ payload }) => payload.central.sealing_key === sealed_for)) {
      return unsignedResponse('later', 'wrong_keys')
    }
    const opened = key && (await this.#opened(key.open(sealed).catch(() => undefined)))
    if (!opened) return unsignedResponse('final', 'cannot_open')
    try {
      const relayed = { delay, lost_from, isVouchedFor: peer.vouched?.has(relay) ?? false }
      const { outcome, body } = await this.accept(opened.plaintext, undefined, relayed)
      const reason = 'reason' in outcome ? outcome.reason : null
      return {
        outcome: RELAY_OUTCOMES[outcome.status],
        reply: opened.sealReply(this.sign(body, false)),
        reason,
      }
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      return unsignedResponse(error.answer === 'unknown' ? 'later' : 'final', error.code)
    }
  }

  async #fromService(
    { signer, body, verifyAsync: verifyAside }: Unverified,
    { source, acts_for_people: isBackend }: Registry['services'][number],
    relayed?: RelayMetadata,
  ): Promise<Outcome> {
    const { writer, limits } = this.init
    await this.#verified(verifyAside())
    const batch = parseJson(Batch, body, 'the batch')
    const charge = () => limits.chargeBatch({ kind: 'service', name: signer }, batch.items)
    const rejection = this.#misdirected(batch) ?? (batch.contract_id === null ? undefined : charge())
    return rejection ?? writer.submit({ batch, signer, source, isBackend, relayed })
  }

  async #fromDevice(
    { signer, body, verifyAsync: verifyAside }: Unverified,
    relayed?: RelayMetadata,
  ): Promise<Outcome> {
    const { writer, directory, limits, clock } = this.init
    const { absence, device } = await directory.find(signer)
    if (absence === 'unknown_key') throw absent(absence)
    await this.#verified(verifyAside())
    const batch = parseJson(DeviceBatch, body, 'the batch')
    const onlyRevokes = batch.contract_id === null
    // A revocation that was on its way when the person signed out, or when the key changed, still counts.
    if (absence && !(device && onlyRevokes && absence !== 'device_revoked'))
      return refused(absence, ABSENCE_REASONS[absence])

    const { row, subject } = device as Device
    const sender = { kind: 'device', name: row.device_id } as const
    const withdraws = onlyRevokes && withdrawsAnything(batch.items, subject, await this.init.realBundle())
    const isFree = withdraws && limits.allowsWithdrawal(sender, batch.items)
    const charge = () => limits.chargeBatch(sender, batch.items)
    const rejection = this.#misdirected(batch) ?? (isFree ? undefined : charge())
    if (rejection) return rejection
    const tokenCheck = tokenCheckOf(batch, signer, { row, subject }, clock())
    const outcome = writer.submit({
      batch,
      signer,
      source: DEVICE_SOURCE,
      person: row.handle as Handle,
      tokenCheck,
      relayed,
    })
    await directory.noteSeen(row)
    return outcome
  }

  #misdirected({ network, channel }: Batch): BatchRejection | undefined {
    const { ledger, channels } = this.init.peer
    if (network !== ledger.network) return refused('wrong_network', `this is the network ${ledger.network}`)
    if (!channels.includes(channel))
      return refused('unknown_channel', `central follows only ${channels.join(', ')}`)
    return undefined
  }
}
