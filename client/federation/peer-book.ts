import * as z from 'zod'
import { shuffled } from '../../dht/peers/discovery.ts'
import { toUtf8 } from '../../protocols/bytes.ts'
import { PublicKey } from '../../protocols/crypto/keys.ts'
import { formatVersion, parseJson } from '../../protocols/parse.ts'
import { NodeRecord } from '../../protocols/records/node.ts'
import { type Signed, signed, toSigned, type Verified } from '../../protocols/records/signed.ts'
import { HOUR, MINUTE } from '../../protocols/time.ts'
import { validateNodeRecord } from '../../protocols/trust/nodes.ts'
import type { TransportContext } from '../core/sending/transport.ts'

const KEY = 'trust/nodes'
/** Anyone can sign a node record, so the number of stored nodes is limited. */
const MAX_NODES = 64
const FIRST_PENALTY = MINUTE
const MAX_PENALTY = HOUR

const SignedNode = signed(NodeRecord)

/** A node's round-trip time and failures, as this client measured them. */
const PeerStats = z.object({
  /** The last round trip measured, in milliseconds. */
  rtt: z.number().optional(),
  strikes: z.int().default(0),
  failed_at: z.number().default(0),
})
export type PeerStats = z.infer<typeof PeerStats>

const Stored = z.object({
  version: formatVersion(1),
  nodes: z.array(PeerStats.extend({ key: PublicKey, record: z.optional(SignedNode) })),
})

interface Entry extends PeerStats {
  record?: Verified<NodeRecord>
}

const penaltyEnds = ({ strikes, failed_at }: PeerStats): number =>
  strikes === 0 ? 0 : failed_at + Math.min(MAX_PENALTY, FIRST_PENALTY * 2 ** (strikes - 1))

/** The nodes that a client knows, with the round-trip time and failures of each. */
export class PeerBook {
  readonly #nodes = new Map<PublicKey, Entry>()

  private constructor(
    private readonly context: TransportContext,
    /** Whether a node must never be evicted to make room for others. */
    private readonly isProtected: (key: PublicKey) => boolean,
  ) {}

  static async open(context: TransportContext, isProtected: (key: PublicKey) => boolean): Promise<PeerBook> {
    const book = new PeerBook(context, isProtected)
    const text = await context.store.get(KEY)
    const nodes = text ? parseJson(Stored, toUtf8(text), 'the stored nodes').nodes : []
    for (const { key, record, ...standing } of nodes) {
      book.#nodes.set(key, standing)
      // Expired records are loaded too, because after a long time offline they are the only addresses known.
      if (record) book.#admit(record, 0)
    }
    return book
  }

  async save(): Promise<void> {
    const nodes = [...this.#nodes].map(([key, entry]) => ({
      ...entry,
      key,
      record: entry.record && toSigned(entry.record),
    }))
    // A failed write is ignored, because the nodes can be discovered again.
    await this.context.store.write([[KEY, JSON.stringify({ version: 1, nodes })]]).catch(() => {})
  }

  /** Adds node records from a peer. Throws on a malformed record, which no honest node would send. */
  addRecords(records: Uint8Array[]): void {
    for (const bytes of records)
      this.#admit(parseJson(SignedNode, bytes, 'a node record'), this.context.clock())
  }

  recordOf(key: PublicKey): NodeRecord | undefined {
    return this.#nodes.get(key)?.record?.payload
  }

  statsOf(key: PublicKey): PeerStats {
    return this.#nodes.get(key) ?? { strikes: 0, failed_at: 0 }
  }

  /** Whether a node relays this client's channel. A node whose record is unknown is assumed to. */
  relays(key: PublicKey): boolean {
    return this.recordOf(key)?.channels.includes(this.context.channel) ?? true
  }

  isPenalised(key: PublicKey): boolean {
    return this.context.clock() < penaltyEnds(this.statsOf(key))
  }

  /** How many nodes have failed within the last hour. */
  get recentFailures(): number {
    const since = this.context.clock() - MAX_PENALTY
    return [...this.#nodes.values()].filter(({ strikes, failed_at }) => strikes > 0 && failed_at > since)
      .length
  }

  /**
   * The relays to try. The fastest known ones alternate with random ones, so that a new relay also gets
   * measured.
   */
  get candidates(): NodeRecord[] {
    const keys = [...this.#nodes.keys()].filter((key) => this.recordOf(key) && this.relays(key))
    const rtt = (key: PublicKey): number => this.statsOf(key).rtt ?? HOUR
    const random = shuffled(keys)
    const mixed = random
      .toSorted((a, b) => rtt(a) - rtt(b))
      .flatMap((key, at) => [key, random[at] as PublicKey])
    return [...new Set(mixed)]
      .sort((a, b) => Number(this.isPenalised(a)) - Number(this.isPenalised(b)))
      .map((key) => this.recordOf(key) as NodeRecord)
  }

  /** Records a node's round-trip time. Undefined means that the node did not respond. */
  recordRtt(key: PublicKey, rtt: number | undefined): void {
    this.#entry(key).rtt = rtt
  }

  /**
   * Records a failure. Only time clears failures. If successes did, a node could stay in use by relaying
   * every call while dropping every batch.
   */
  recordFailure(key: PublicKey): void {
    const [entry, now] = [this.#entry(key), this.context.clock()]
    const latest = Math.max(...[...this.#nodes.values()].map(({ failed_at }) => failed_at))
    entry.strikes = now > penaltyEnds(entry) + MAX_PENALTY ? 1 : entry.strikes + 1
    // Failures keep their order even within one tick of the clock.
    entry.failed_at = latest >= now && latest < now + MINUTE ? latest + 1 : now
  }

  #admit(input: Signed<NodeRecord>, now: number): void {
    const { key, issued_at } = input.payload
    const admission = validateNodeRecord(input, {
      network: this.context.network,
      // A device's clock may be far behind, and a record gains nothing by being dated ahead.
      now: Math.max(now, Date.parse(issued_at)),
      held: this.#nodes.get(key)?.record,
    })
    if (admission.status === 'stored') this.#entry(key).record = admission.record
  }

  /**
   * Gets or creates a node's entry. When the book is full, a node that was never contacted is evicted first.
   */
  #entry(key: PublicKey): Entry {
    const entry = this.#nodes.get(key) ?? { strikes: 0, failed_at: 0 }
    if (!this.#nodes.has(key) && this.#nodes.size >= MAX_NODES) {
      const unprotected = [...this.#nodes].filter(([each]) => !this.isProtected(each))
      const [victim] =
        unprotected.find(([, { rtt, strikes }]) => rtt === undefined && strikes === 0) ?? unprotected[0] ?? []
      if (victim) this.#nodes.delete(victim)
    }
    this.#nodes.set(key, entry)
    return entry
  }
}
