import type { Bundle } from '../../contracts/bundle.ts'
import { Job } from '../../dht/job.ts'
import type { Log } from '../../dht/log.ts'
import type { Peer } from '../../dht/peer.ts'
import { messageOf } from '../../protocols/errors.ts'
import { type Clock, HOUR } from '../../protocols/time.ts'
import type { Database } from '../db/database.ts'
import { scrub } from './scrub.ts'
import { sandboxOf } from './subjects.ts'

/** The clock is looked at and not waited for, since it may jump. An idle look costs no query. */
const POLL_MS = 250

interface ScrubberInit {
  database: Database
  peer: Peer
  /** The channels that central acts on. */
  channels: string[]
  bundleOf(channel: string, now: number): Promise<Bundle | undefined>
  mayAct(): boolean
  clock: Clock
  log: Log
}

/** Scrubs every hour, and whenever another bundle comes into force. */
export function scrubber({ database, peer, channels, bundleOf, mayAct, clock, log }: ScrubberInit): Job {
  /** Erasing cannot be undone, so it waits out a halt, and any doubt about what is in force. */
  const bundlesOf = async (sandbox: string, now: number): Promise<Bundle[]> => {
    const bundles: Bundle[] = []
    for (const channel of peer.channels.filter((each) => sandboxOf(each, channels) === sandbox)) {
      const { inForce, status } = peer.ledger.channel(channel, now)
      const bundle = await bundleOf(channel, now)
      if (!mayAct() || status === 'halted' || (inForce && !bundle)) return []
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
      await scrub(database, { sandbox, bundles, now, signal })
      lastTurns.set(sandbox, turn)
    }
    return POLL_MS
  }
  return new Job(
    pass,
    (error) => log.error({ error: messageOf(error) }, 'cannot erase personal fields'),
    HOUR,
  )
}
