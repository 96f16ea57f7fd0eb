import type { Delivery } from '../../client/core/sending/stream.ts'
import type { ProgressBar } from '../terminal/progress.ts'
import type { EventFileLine } from './event-file.ts'

/** These rejections follow from a person's own choice, and are not mistakes in the file. */
const EXPECTED = ['consent_missing', 'erased']

function whatIsOutdated(item: EventFileLine['item']): string {
  if (item && 'contact' in item) return 'the address does not replace a newer one'
  if (item && 'profile' in item) return 'a profile value does not replace a newer one'
  return 'the grant does not undo a revocation'
}

/** Counts what became of each line of a file, and reports those that need the sender's attention. */
export class EmitCounter {
  readonly counts = {
    accepted: 0,
    duplicate: 0,
    sampled_out: 0,
    queued: 0,
    rejected: {} as Record<string, number>,
    consent_changes: 0,
    consent_outdated: 0,
    unsent: 0,
  }
  /** The number of lines, including changes of consent, that a relay has queued but central has not yet confirmed. */
  unconfirmed = 0
  /** Whether reading stopped before the end. */
  isCutShort = false
  #bytes = 0

  constructor(
    private readonly file: string,
    private readonly progress: ProgressBar,
  ) {}

  get hasFailures(): boolean {
    return Object.keys(this.counts.rejected).some((reason) => !EXPECTED.includes(reason))
  }

  addAll(lines: EventFileLine[], deliveries: Delivery[]): void {
    for (const [index, line] of lines.entries()) {
      const [{ problem }, delivery] = [line, deliveries[index]]
      if (problem) this.#add(line, { status: 'rejected', reason: 'malformed', detail: problem })
      // The revocation recovered from a faulty line must be delivered too, before the file counts as sent.
      if (delivery && (!problem || typeof delivery === 'string')) this.#add(line, delivery)
      this.#bytes += line.size
    }
    if (lines.length > 0)
      this.progress.update(this.#bytes, `${this.counts.accepted + this.counts.queued} sent`)
  }

  #add({ number, item }: EventFileLine, delivery: Delivery): void {
    const { counts } = this
    const report = (text: string): void => this.progress.note(`${this.file}:${number}: ${text}`)
    if (delivery === 'unsent') {
      counts.unsent++
    } else if (delivery === 'queued') {
      this.unconfirmed++
      counts[item && !('event_type' in item) ? 'consent_changes' : 'queued']++
    } else if (
      delivery.status === 'applied' ||
      (delivery.status === 'duplicate' && item && 'merge' in item)
    ) {
      counts.consent_changes++
    } else if (delivery.status === 'outdated') {
      counts.consent_outdated++
      report(delivery.detail ?? `${whatIsOutdated(item)}, since it has no later changed_at`)
    } else if (delivery.status === 'rejected') {
      const { reason = 'unknown', detail } = delivery
      counts.rejected[reason] = (counts.rejected[reason] ?? 0) + 1
      if (!EXPECTED.includes(reason)) report(`${reason}: ${detail}`)
    } else {
      counts[delivery.status]++
    }
  }
}
