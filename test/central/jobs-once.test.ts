import { expect, it, vi } from 'vitest'
import { LogVerifier } from '../../central/audit/log-verifier.ts'
import { RetentionPolicy } from '../../central/events/retention/policy.ts'
import { scrub } from '../../central/events/retention/scrub.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { DAY, HOUR } from '../../protocols/time.ts'
import { shopBundle } from '../support/bundles.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'

const { isMissing, urls } = DATABASES.find(({ name }) => name === 'PostgreSQL')

it.skipIf(isMissing)('of two replicas, one rechecks the log, and they share one scrub', async () => {
  const { federation, central } = await Federation.withCentral({ urls: await urls() })
  await federation.decide(central, 3)
  const replica = await federation.central({ name: 'replica', peers: [central] })
  // It never records its end, as if it took long.
  const run = vi.spyOn(LogVerifier.prototype, 'run').mockResolvedValue({ records: 0 })
  federation.now += 6 * HOUR
  await expect.poll(() => run.mock.calls.length).toBeGreaterThan(0)
  const flags = () => federation.rows('audit_flags')
  expect(await flags()).toContainEqual({ name: 'check_begun_at', value: `${federation.now}` })
  federation.now += HOUR
  await expect.poll(flags).toContainEqual({ name: 'check_begun_at', value: `${federation.now}` })
  await Promise.all([central.stop(), replica.stop()])
  expect(run).toHaveBeenCalledTimes(2)
  run.mockRestore()

  const database = await openDatabase(federation.urls.database)
  let reads = 0
  const counting = (tx) => ({
    ...tx,
    on(table) {
      if (table.name === 'events') reads++
      return tx.on(table)
    },
  })
  const watched = { transaction: (work) => database.transaction((tx) => work(counting(tx))) }
  const { signal } = new AbortController()
  const terms = new RetentionPolicy('', { channels: [{ inForce: [shopBundle()], history: [] }], recent: [] })
  const scrubAt = (now) => scrub(watched, terms, { now, signedTime: now, signal })
  await scrubAt(federation.now)
  await Promise.all([1, 2].map(() => scrubAt(federation.now + 8 * DAY)))
  await database.close()
  expect(reads).toBe(1)
})
