import type { Peer } from '../../dht/peer.ts'
import { toUtf8 } from '../../protocols/bytes.ts'
import { idOfBytes } from '../../protocols/canonical.ts'
import type { PublicKey, SigningKey } from '../../protocols/crypto/keys.ts'
import type { OpenedRequest, OpeningKey, SealingKey } from '../../protocols/crypto/sealing.ts'
import { PulseError } from '../../protocols/errors.ts'
import { type Answer, type Parcel, plainAnswer } from '../../protocols/exchanges/delivery.ts'
import { parseJson } from '../../protocols/parse.ts'
import { Batch } from '../../protocols/telemetry/batch.ts'
import { signMessage, verifyMessage } from '../../protocols/telemetry/message.ts'
import type { BatchReceipt, Outcome } from '../../protocols/telemetry/receipt.ts'
import { type Clock, instant } from '../../protocols/time.ts'
import { refused } from './contracts.ts'
import type { Writer } from './writer.ts'

const FOR_THE_RELAY = { processed: 'final', refused: 'final', resend: 'resend', later: 'later' } as const

/** Central's keys as the registry in force names them. */
export interface KeysInUse {
  readonly action: SigningKey | undefined
  /** Also a retired one, since batches that were sealed for it may still wait at a relay. */
  opening(key: SealingKey): OpeningKey | undefined
}

interface IntakeInit {
  peer: Peer
  writer: Writer
  keys: KeysInUse
  clock: Clock
}

export interface Receipted {
  outcome: Outcome
  /** The receipt's JSON. */
  body: Uint8Array
}

/** The way in for batches, over libp2p and over HTTP: it opens, verifies, and signs the receipt. */
export class Intake {
  /** Opening is asynchronous, and must not let a later parcel overtake an earlier one. */
  #order: Promise<unknown> = Promise.resolve()

  constructor(private readonly init: IntakeInit) {}

  /** Throws at once if the message is not a service's. `detachedBody` goes with a detached signature. */
  accept(message: Uint8Array, detachedBody?: Uint8Array): Promise<Receipted> {
    const { ledger } = this.init.peer
    if (!ledger.registry) throw new PulseError('no_registry', 'central has no registry yet', 'unknown')
    const { services } = ledger.registry
    const sourceOf = (signer: PublicKey): string | undefined =>
      services.find(({ key }) => key === signer)?.source
    const { signer, body } = verifyMessage(
      'batch',
      (key) => sourceOf(key) !== undefined,
      message,
      detachedBody,
    )

    return this.#submit(body, signer, sourceOf(signer) as string).then((outcome) => {
      const received_at = instant(this.init.clock())
      const receipt: BatchReceipt = { version: 1, batch: idOfBytes(body), received_at, ...outcome }
      return { outcome, body: toUtf8(JSON.stringify(receipt)) }
    })
  }

  sign(receipt: Uint8Array, detached: boolean): Uint8Array {
    const { action } = this.init.keys
    if (!action)
      throw new PulseError('wrong_keys', 'central lacks the action key that the registry names', 'unknown')
    return signMessage('receipt', action, receipt, detached)
  }

  async acceptParcel({ sealed, sealed_for }: Parcel): Promise<Answer> {
    const { keys, peer } = this.init
    const key = keys.opening(sealed_for)
    // A key that a registry names may yet be put back, so its batches are not given up.
    if (!key && peer.ledger.registries.some(({ payload }) => payload.central.sealing_key === sealed_for)) {
      return plainAnswer('later', 'wrong_keys')
    }
    const opening = key?.open(sealed).catch(() => undefined)
    const submitted = this.#order.then(async () => ({ answer: this.#answer(await opening) }))
    this.#order = submitted
    return (await submitted).answer
  }

  async #answer(opened: OpenedRequest | undefined): Promise<Answer> {
    if (!opened) return plainAnswer('final', 'cannot_open')
    try {
      const { outcome, body } = await this.accept(opened.plaintext)
      const reason = 'reason' in outcome ? outcome.reason : null
      return {
        outcome: FOR_THE_RELAY[outcome.status],
        reply: opened.sealReply(this.sign(body, false)),
        reason,
      }
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      return plainAnswer(error.answer === 'unknown' ? 'later' : 'final', error.code)
    }
  }

  #submit(body: Uint8Array, signer: PublicKey, source: string): Promise<Outcome> {
    const { peer, writer } = this.init
    const batch = parseJson(Batch, body, 'the batch')
    if (batch.network !== peer.ledger.network) {
      return Promise.resolve(refused('wrong_network', `this is the network ${peer.ledger.network}`))
    }
    if (!peer.channels.includes(batch.channel)) {
      return Promise.resolve(refused('unknown_channel', `central follows only ${peer.channels.join(', ')}`))
    }
    return writer.submit({ batch, signer, source })
  }
}
