import type { Peer } from '../../dht/peer.ts'
import { toUtf8 } from '../../protocols/bytes.ts'
import { idOfBytes } from '../../protocols/canonical.ts'
import type { PublicKey, SigningKey } from '../../protocols/crypto/keys.ts'
import type { OpenedRequest, OpeningKey } from '../../protocols/crypto/sealing.ts'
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

interface IntakeInit {
  peer: Peer
  writer: Writer
  /** The channels that central acts on. */
  channels: string[]
  actionKey: SigningKey
  openingKey: OpeningKey
  clock: Clock
}

export interface Receipted {
  status: Outcome['status']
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
      return { status: outcome.status, body: toUtf8(JSON.stringify(receipt)) }
    })
  }

  sign(receipt: Uint8Array, detached: boolean): Uint8Array {
    return signMessage('receipt', this.init.actionKey, receipt, detached)
  }

  async acceptParcel({ sealed }: Parcel): Promise<Answer> {
    const opening = this.init.openingKey.open(sealed).catch(() => undefined)
    const submitted = this.#order.then(async () => ({ answer: this.#answer(await opening) }))
    this.#order = submitted
    return (await submitted).answer
  }

  async #answer(opened: OpenedRequest | undefined): Promise<Answer> {
    if (!opened) return plainAnswer('final', 'cannot_open')
    try {
      const { status, body } = await this.accept(opened.plaintext)
      return { outcome: FOR_THE_RELAY[status], reply: opened.sealReply(this.sign(body, false)), reason: null }
    } catch (error) {
      if (!(error instanceof PulseError)) throw error
      return plainAnswer(error.answer === 'unknown' ? 'later' : 'final', error.code)
    }
  }

  #submit(body: Uint8Array, signer: PublicKey, source: string): Promise<Outcome> {
    const { peer, writer, channels } = this.init
    const batch = parseJson(Batch, body, 'the batch')
    if (batch.network !== peer.ledger.network) {
      return Promise.resolve(refused('wrong_network', `this is the network ${peer.ledger.network}`))
    }
    if (!channels.includes(batch.channel)) {
      return Promise.resolve(refused('channel_not_acted_on', `central acts only on ${channels.join(', ')}`))
    }
    return writer.submit({ batch, signer, source })
  }
}
