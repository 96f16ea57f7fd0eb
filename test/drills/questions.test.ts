import { join } from 'node:path'
import { describe, expect, it, onTestFinished } from 'vitest'
import { SIMULATION } from '../../central/decisions/authoring/simulate.ts'
import { COHORT_SIZES, GLOBAL_VALUES } from '../../central/events/features/population-values.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { Questions } from '../../central/storage/questions/questions.ts'
import { AdminClient } from '../../protocols/admin/client.ts'
import { FUNNEL, RETENTION } from '../../protocols/admin/insights.ts'
import { EXPORT_SUBJECT } from '../../protocols/admin/rights.ts'
import { EXPLAIN_RULES } from '../../protocols/admin/rules.ts'
import { DAY, instant } from '../../protocols/time.ts'
import { grant, metric, order, rule, shopBundle } from '../support/bundles.ts'
import { Federation, TOKEN } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { canRunPostgres, startPostgres } from '../support/postgres-server.ts'
import { T0 } from '../support/records.ts'

const withFigures = (shop) => {
  const cents = [{ event: 'shop.order', field: 'cents' }]
  shop.metrics.buyers = metric({ type: 'count_global', aggregation: 'distinct()' })
  shop.metrics.revenue = metric({ type: 'money_global', aggregation: 'sum()', sources: cents })
  shop.cohorts = { spenders: { definition: 'subject.features.spend > 0' } }
}
const bundle = shopBundle(withFigures)

/** Asks on real threads, beside a central that knows nothing of it. */
async function questionsBeside(federation, location) {
  const file = join(federation.dirOf('central'), 'central.sqlite')
  const url = federation.urls.database
  const database = await openDatabase(url, file, { isReader: true })
  const warnings = []
  const log = { warn: ({ error }) => warnings.push(error) }
  const questions = new Questions({ database, location: { url, file, ...location }, log })
  onTestFinished(() => questions.stop().then(() => database.close()))
  const ask = (question) => questions.ask(question, { bundle, now: federation.now, asked: null })
  return { questions, ask, warnings }
}

describe.for(DATABASES)('on $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)(
    'answers stay exact over many pages, and with one person who fills several',
    async () => {
      const { federation, central } = await Federation.withCentral({ bundle, urls: await urls() })
      federation.now = T0 + 40 * DAY
      const on = (day) => ({ emitted_at: instant(T0 + day * DAY) })
      const [PEOPLE, LARGE] = [4500, 42_000]
      // A third order again on day 15, which is within the 30 days of `spend`. The large one's all have the same time.
      const items = Array.from({ length: PEOPLE }, (_, n) => [
        grant(`p${n}`),
        order(`p${n}`, 'a', 1, on(0)),
        ...(n % 3 === 0 ? [order(`p${n}`, 'b', 10, on(15))] : []),
        ...Array.from({ length: n === 100 ? LARGE : 0 }, (_, at) => order(`p${n}`, `c${at}`, 100, on(1))),
      ]).flat()
      for (let at = 0; at < items.length; at += 500)
        expect((await federation.post(central, items.slice(at, at + 500))).code).toBeLessThan(300)

      const { questions, ask } = await questionsBeside(federation)
      const values = async () => (await ask(GLOBAL_VALUES)).map(({ value }) => value)
      expect(await values()).toEqual([PEOPLE, PEOPLE + 15_000 + 100 * LARGE])
      expect(await ask(COHORT_SIZES)).toEqual([{ cohort: 'spenders', members: 1500, unknown: 0 }])

      const admin = new AdminClient({ locate: async () => ({ url: central.adminUrl, token: TOKEN }) })
      const seen = []
      const question = { steps: ['shop.order', 'shop.order'], within_days: 20, from: '2029-12-01' }
      const { steps } = await admin.call(FUNNEL, question, { onProgress: (each) => seen.push(each) })
      expect(steps.map(({ people }) => people)).toEqual([PEOPLE, 1500])
      expect(seen[0]).toMatchObject({ done: 0, total: expect.any(Number) })
      const { rows } = await admin.call(RETENTION, { start: 'shop.order' })
      expect(rows.find(({ people }) => people).returned.map(({ people }) => people)).toEqual([
        null,
        1500,
        null,
        null,
      ])
      const why = await admin.call(EXPLAIN_RULES, { identity: 'p100', event_id: 'c0' })
      expect(why.rules).toMatchObject([{ rule_id: 'R1', outcome: 'late', trigger: 'c0' }])

      const reports = []
      const exporting = { onProgress: (each) => reports.push(each) }
      const held = await admin.call(EXPORT_SUBJECT, { identity: 'p100' }, exporting)
      expect(held.events).toHaveLength(LARGE + 1)
      expect(held).toEqual(await admin.call(EXPORT_SUBJECT, { identity: 'p100' }))
      expect(reports[0]).toMatchObject({ phase: 'reading events', total: LARGE + 1 })
      const quitting = new AbortController()
      const quitter = { signal: quitting.signal, onProgress: () => quitting.abort() }
      await expect(admin.call(EXPORT_SUBJECT, { identity: 'p100' }, quitter)).rejects.toThrow()

      // Each person has one difference, so the answer comes in pieces. The last person is erased after the first piece.
      const draft = shopBundle((shop) => {
        withFigures(shop)
        shop.rules.push(rule('R2', 'event.cents == 1', { max_event_age: '60d' }))
      })
      const erased = (await admin.call(EXPLAIN_RULES, { identity: `p${PEOPLE - 1}` })).subject_id
      const query = { current: bundle, draft, now: federation.now, limit: Infinity }
      const pieces = []
      for await (const piece of questions.stream(SIMULATION, query)) {
        if (pieces.push(piece) > 1) continue
        expect(piece.differences.map(({ subject_id }) => subject_id)).not.toContain(erased)
        await questions.interrupt(() =>
          central.admin('/api/subjects/erase', 'POST', { identity: `p${PEOPLE - 1}` }),
        )
      }
      const shown = pieces.flatMap(({ differences }) => differences.map(({ subject_id }) => subject_id))
      expect([shown.length, new Set(shown).size, shown.includes(erased)]).toEqual([
        PEOPLE - 1,
        PEOPLE - 1,
        false,
      ])
      expect(pieces.at(-1).summary).toMatchObject({ subjects: PEOPLE - 1, events: PEOPLE - 1 + 1500 + LARGE })
      expect(await values()).toEqual([PEOPLE - 1, PEOPLE - 1 + 15_000 + 100 * LARGE])

      // A caller who leaves gets no answer, and central goes on answering others.
      const leaving = new AbortController()
      const options = { signal: leaving.signal, onProgress: () => leaving.abort() }
      await expect(admin.call(EXPLAIN_RULES, { identity: 'p100' }, options)).rejects.toThrow()
      await expect(
        admin.call(FUNNEL, { steps: ['shop.order', 'shop.nothing'] }, { onProgress() {} }),
      ).rejects.toMatchObject({
        code: 'unknown_name',
        answer: 'usage',
      })
    },
  )
})

it.skipIf(!canRunPostgres)(
  'a read replica answers only while it has every revocation and erasure',
  async () => {
    const primary = await startPostgres()
    const standby = await startPostgres({ primary })
    const urlOf = (name, { port }) => `postgres://${name}:secret@127.0.0.1:${port}/${name}`
    const urls = { database: urlOf('pulse', primary), identity_database: urlOf('identity', primary) }
    const { federation, central } = await Federation.withCentral({ bundle, urls })
    await federation.post(
      central,
      ['a', 'b', 'c'].flatMap((each) => [grant(each), order(each, '1')]),
    )
    const { ask, warnings } = await questionsBeside(federation, { replica: urlOf('pulse', standby) })
    const buyers = async () => (await ask(GLOBAL_VALUES))[0].value
    const readsOfStandby = async () =>
      Number(
        (await standby.sql("select tup_returned from pg_stat_database where datname = 'pulse'"))[0]
          .tup_returned,
      )

    await expect.poll(async () => (await buyers()) === 3 && warnings.splice(0).length === 0).toBe(true)
    await expect.poll(readsOfStandby).toBeGreaterThan(0)

    await standby.sql('select pg_wal_replay_pause()')
    await federation.post(central, [{ identity: 'a', consent: { analytics: false }, change_id: 'no' }])
    expect(await buyers()).toBe(2)
    await central.admin('/api/subjects/erase', 'POST', { identity: 'b' })
    expect(await buyers()).toBe(1)
    expect(warnings.splice(0)).toEqual([expect.stringContaining('lags'), expect.stringContaining('lags')])

    await standby.stop()
    expect([await buyers(), warnings.length]).toEqual([1, 1])
  },
)
