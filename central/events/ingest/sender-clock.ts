import { CLOCK_TOLERANCE, SECOND } from '../../../protocols/time.ts'

/** Clocks that are closer than this are taken to agree. */
const SLACK = 2 * SECOND

/** What a batch's `signed_at` shows of its sender's clock. */
export class SenderClock {
  /** The least amount by which the sender's clock is ahead of central's. Time in transit may hide more. */
  readonly #lead: number
  /** Whether the sender's clock agreed with central's when Pulse first received the batch. */
  readonly isRight: boolean

  /** Pulse probably received the batch at `arrivedAt`, and certainly by `arrivedBy`. */
  constructor(
    readonly signedAt: number,
    private readonly now: number,
    private readonly arrivedAt: number,
    private readonly arrivedBy: number,
  ) {
    this.#lead = signedAt - arrivedBy > SLACK ? signedAt - arrivedBy : 0
    this.isRight = Math.abs(signedAt - arrivedAt) <= CLOCK_TOLERANCE
  }

  /** The latest time that the sender may state. Anything later is in the future by both clocks. */
  get limit(): number {
    return Math.max(this.signedAt, this.now) + CLOCK_TOLERANCE
  }

  /**
   * When a relay says that it took the batch, if it kept the batch waiting. Any relay is believed, so this may
   * serve only where an earlier time is the safe side.
   */
  get queuedAt(): number | undefined {
    return this.arrivedAt < this.now ? this.arrivedAt : undefined
  }

  /** Like `correct`, but never later than the batch's probable arrival, which is only known roughly. */
  beforeArrival(time: number): number {
    return Math.min(this.correct(time), time > this.arrivedAt ? this.arrivedAt - SLACK : time)
  }

  /**
   * Converts a sender's time to central's clock. A time that was in the future when the batch arrived must come
   * from the sender's fast clock, and is corrected. Any other time is left alone, because it may be history from
   * a correct clock, and an event must never become younger than it says.
   */
  correct(time: number): number {
    const ahead = time - this.arrivedBy
    if (ahead <= 0 || this.#lead === 0) return time
    // A correct clock may be a little ahead too.
    return ahead > Math.min(CLOCK_TOLERANCE, this.#lead / 2) ? time - this.#lead : this.arrivedBy
  }
}
