import { setImmediate } from 'node:timers/promises'
import type { Id } from '../../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { HOUR } from '../../../protocols/time.ts'
import { type BackgroundContext, POLL_MS } from '../../decisions/engine/scheduler.ts'
import { REAL, sandboxOf, storedSandboxes } from '../../people/subjects/subjects.ts'
import { obstaclesToPartitioning } from '../../storage/db/partition-table.ts'
import { hasUnhashedKeys } from '../features/duplicate-keys.ts'
import { EVENT_PARTITIONS } from '../features/retention-groups.ts'
import { expire } from './expiry.ts'
import type { RetentionPolicies } from './policies.ts'
import { haveKeptUp } from './runs.ts'
import { scrub } from './scrub.ts'

interface RetentionJobInit extends BackgroundContext {
  retention: RetentionPolicies
}

/**
 * Returns a job that scrubs personal fields and deletes what has expired, every hour and whenever another
 * bundle comes into force.
 */
export function retentionJob({
  database,
  peer,
  channels,
  retention,
  mayAct,
  clock,
  log,
}: RetentionJobInit): Job {
  const warned = new Set<Id | undefined>()
  /**
   * A clock that jumps far ahead also makes the pointer look expired, and without a peer nothing else would
   * reveal the jump.
   */
  const mayHaveJumped = async (channel: string, now: number): Promise<boolean> => {
    const { inForce, status } = peer.ledger.channel(channel, now)
    if (
      status !== 'expired' ||
      peer.time.isConfirmed ||
      (await database.transaction((tx) => haveKeptUp(tx, now)))
    ) {
      warned.delete(inForce?.id)
      return false
    }
    if (!warned.has(inForce?.id))
      log.warn(
        { channel },
        'nothing is deleted until the expired pointer is renewed, or a peer confirms the clock',
      )
    warned.add(inForce?.id)
    return true
  }
  const isHalted = (channel: string, now: number): boolean =>
    peer.ledger.channel(channel, now).status === 'halted'

  /** Deleting a row may leave copies of it in SQLite's files. While a reader is in the way, they wait for the next run. */
  let isPurgeOwed = false
  const purge = async (): Promise<void> => {
    try {
      await database.purge()
      isPurgeOwed = false
    } catch (error) {
      if (!(error instanceof PulseError && error.code === 'busy')) throw error
    }
  }

  const warnIfUnpartitioned = async (): Promise<void> => {
    const obstacles = await database.transaction((tx) => obstaclesToPartitioning(tx, EVENT_PARTITIONS))
    if (obstacles.length > 0)
      log.warn(
        { obstacles },
        'the table events is not partitioned, because these depend on it. Drop them, restart central, and create them again',
      )
  }

  let areKeysHashed = false
  const hashKeys = async (signal: AbortSignal): Promise<void> => {
    areKeysHashed ||= !(await database.transaction(hasUnhashedKeys))
    while (!areKeysHashed) {
      const keys = await retention.duplicateKeys()
      areKeysHashed = !(await database.transaction((tx) => keys.hashPage(tx)))
      isPurgeOwed = true
      await setImmediate(undefined, { signal })
    }
  }

  const lastPassKeys = new Map<string, string>()
  /** The sandboxes include those of channels that central has since begun to act on, or has stopped following. */
  let sandboxes: Set<string> | undefined
  const pass = async (signal: AbortSignal): Promise<number> => {
    if (mayAct()) await hashKeys(signal)
    if (!sandboxes) await warnIfUnpartitioned()
    sandboxes ??= new Set([REAL, ...(await database.transaction(storedSandboxes))])
    for (const channel of peer.channels) sandboxes.add(sandboxOf(channel, channels))
    for (const sandbox of sandboxes) {
      if (!mayAct() || !peer.mayDelete()) break
      const [now, { isConfirmed }] = [clock(), peer.time]
      const feeding = retention.channelsOf(sandbox)
      const own = feeding.length > 0 ? feeding : channels
      const doubts = await Promise.all(own.map((channel) => mayHaveJumped(channel, now)))
      const policy = doubts.includes(true) ? undefined : await retention.policyOf(sandbox, now)
      if (!policy) continue
      const halted = own.some((channel) => isHalted(channel, now))
      const passKey = [
        Math.floor(now / HOUR),
        isConfirmed,
        halted,
        ...policy.inForce.map(({ id }) => id),
      ].join()
      if (lastPassKeys.get(sandbox) === passKey) continue
      const starts = own.flatMap(
        (channel) => peer.ledger.channel(channel, now).inForce?.payload.effective_from ?? [],
      )
      const context = { now, signedTime: isConfirmed ? now : Math.max(...starts.map(Date.parse)), signal }
      if (!halted) await scrub(database, policy, context)
      const currentPolicy = async () => (await retention.policyOf(sandbox, clock())) ?? policy
      if (await expire(database, sandbox, currentPolicy, context)) isPurgeOwed = true
      if (isPurgeOwed) await purge()
      lastPassKeys.set(sandbox, passKey)
    }
    return POLL_MS
  }
  return new Job(pass, (error) => log.error({ error: messageOf(error) }, 'cannot delete expired data'), HOUR)
}
