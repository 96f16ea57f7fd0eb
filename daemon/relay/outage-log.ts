import * as z from 'zod'
import { encodeCbor } from '#primitives'
import { type Level, LevelTable } from '../../dht/storage/level.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import { SHORTEST_OUTAGE, type Span } from '../../protocols/downtime.ts'
import { MAX_OUTAGES } from '../../protocols/exchanges/delivery.ts'
import { parse } from '../../protocols/parse.ts'
import { DAY } from '../../protocols/time.ts'

const KEY = 'times'

const Stored = z.strictObject({
  /** The start of the current outage, if there is one. */
  since: z.number().nullable(),
  ended: z.array(z.tuple([z.number(), z.number()])),
})

/**
 * Records the periods in which an edge had batches for central and could not reach it. Senders held back
 * their later events meanwhile. Central may have been serving other edges, so it learns of that delay only
 * from this log.
 */
export class OutageLog {
  private constructor(
    private readonly table: LevelTable,
    private stored: z.infer<typeof Stored>,
  ) {}

  static async open(level: Level): Promise<OutageLog> {
    const table = new LevelTable(level, 'cut-offs')
    const saved = await table.get(KEY)
    const none = { since: null, ended: [] }
    return new OutageLog(table, saved ? parse(Stored, decodeCbor(saved), 'the times without central') : none)
  }

  /** The outages that ended within the last day. */
  recent(now: number): Span[] {
    return this.stored.ended.filter(([, until]) => until <= now && now - until < DAY)
  }

  begin(now: number): void {
    if (this.stored.since === null) this.#save({ ...this.stored, since: now })
  }

  end(now: number): void {
    const { since, ended } = this.stored
    if (since === null) return
    const last: typeof ended = now - since >= SHORTEST_OUTAGE ? [[since, now]] : []
    this.#save({ since: null, ended: [...ended, ...last].slice(-MAX_OUTAGES) })
  }

  /**
   * Ignores a failed write, because a bad disk must not stop relaying. The outages are then remembered only
   * until a restart.
   */
  #save(stored: z.infer<typeof Stored>): void {
    this.stored = stored
    this.table.write([{ type: 'put', key: KEY, value: encodeCbor(stored) }]).catch(() => {})
  }
}
