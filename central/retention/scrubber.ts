import type { Bundle } from '../../contracts/bundle.ts'
import { Job } from '../../dht/job.ts'
import type { Id } from '../../protocols/canonical.ts'
import { messageOf } from '../../protocols/errors.ts'
import { HOUR } from '../../protocols/time.ts'
import { tookEffect } from '../../protocols/trust/channel.ts'
import { POLL_MS, type Unasked } from '../decisions/scheduler.ts'
import { sandboxOf } from '../subjects/subjects.ts'
import { expire } from './expiry.ts'
import { scrub } from './scrub.ts'

interface ScrubberInit extends Unasked {
  bundleNamed(id: Id): Promise<Bundle | undefined>
}

/** Every hour, and whenever another bundle comes into force, scrubs and sees to the day's expiry. */
export function scrubber({
  database,
  peer,
  channels,
  bundleOf,
  bundleNamed,
  mayAct,
  clock,
  log,
}: ScrubberInit): Job {
  const channelsOf = (sandbox: string): string[] =>
    peer.channels.filter((each) => sandboxOf(each, channels) === sandbox)
  const historyOf = (channel: string, now: number): Id[] => {
    const pointers = peer.ledger.channel(channel, now).history.map(({ payload }) => payload)
    return [...new Set(tookEffect(pointers, now).flatMap(({ current_contract }) => current_contract ?? []))]
  }

  const warned = new Set<Id | undefined>()
  /**
   * Erasing cannot be undone, so it waits out a halt, and any doubt about what is in force. An expired pointer
   * is such a doubt: central may have missed a newer one, or its clock may have jumped.
   */
  const bundlesOf = async (sandbox: string, now: number): Promise<Bundle[]> => {
    const bundles: Bundle[] = []
    for (const channel of channelsOf(sandbox)) {
      const { inForce, status } = peer.ledger.channel(channel, now)
      const bundle = await bundleOf(channel, now)
      if (status !== 'expired') warned.delete(inForce?.id)
      else if (!warned.has(inForce?.id)) {
        warned.add(inForce?.id)
        log.warn({ channel }, 'nothing is deleted while the pointer in force is expired')
      }
      if (!mayAct() || status === 'halted' || status === 'expired' || (inForce && !bundle)) return []
      if (bundle) bundles.push(bundle)
    }
    return bundles
  }

  const lastTurns = new Map<string, string>()
  const pass = async (signal: AbortSignal): Promise<number> => {
    for (const sandbox of new Set(peer.channels.map((channel) => sandboxOf(channel, channels)))) {
      const now = clock()
      const bundles = await bundlesOf(sandbox, now)
      const turn = [Math.floor(now / HOUR), ...bundles.map(({ id }) => id)].join()
      if (bundles.length === 0 || lastTurns.get(sandbox) === turn) continue
      const histories = channelsOf(sandbox).map((channel) => historyOf(channel, now))
      const starts = channelsOf(sandbox).flatMap(
        (channel) => peer.ledger.channel(channel, now).inForce?.payload.effective_from ?? [],
      )
      const occasion = { now, signedTime: Math.max(...starts.map(Date.parse)), signal }
      await scrub(database, sandbox, bundles, occasion)
      await expire(database, sandbox, { bundles, histories, bundleNamed }, occasion)
      lastTurns.set(sandbox, turn)
    }
    return POLL_MS
  }
  return new Job(
    pass,
    (error) => log.error({ error: messageOf(error) }, 'cannot delete what is past its time'),
    HOUR,
  )
}
