import { describe, expect, it } from 'vitest'
import { HOUR } from '../../protocols/time.ts'
import { grant, order } from '../support/bundles.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'

describe.for(DATABASES)("the console's reads, on $name", ({ isMissing, urls }) => {
  it.skipIf(isMissing)('search, timelines and counts show each role its own part, and no more', async () => {
    const { federation, central } = await Federation.withCentral({ urls: await urls() })
    await federation.decide(central, 60)
    await federation.post(central, [order('stranger', 'a'), grant('someone')])
    const as = async (role) => {
      const { token } = await central.admin('/api/tokens', 'POST', { name: role, roles: [role] })
      const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' }
      return async (path, body) =>
        (
          await fetch(`${central.adminUrl}/api/${path}`, {
            method: 'POST',
            headers,
            body: JSON.stringify(body),
          })
        ).json()
    }
    const [marketing, compliance, developer] = [
      await as('marketing'),
      await as('compliance'),
      await as('developer'),
    ]

    const first = await marketing('audit/search', {})
    const rest = await marketing('audit/search', { before: first.next })
    const records = [...first.records, ...rest.records]
    expect([first.records.length, rest.next]).toEqual([50, null])
    expect(records.map(({ record_id }) => record_id).sort()).toEqual(
      (await central.decisions()).map(({ decision_id }) => decision_id),
    )
    const [{ record_id: id, body }] = records
    const hits = async (ask, search) => (await ask('audit/search', search)).records.length
    expect(await hits(marketing, { text: body.subject_id.toUpperCase() })).toBe(1)
    expect(await hits(marketing, { text: '%' })).toBe(0)
    expect(await hits(marketing, { audit_class: 'meta' })).toBe(0)
    expect([await hits(marketing, { id }), await hits(compliance, { id })]).toEqual([1, 0])

    const kinds = async (ask) =>
      (await ask('subjects/timeline', { subject: body.subject_id })).steps.map(({ kind }) => kind)
    expect(await kinds(marketing)).toEqual(['decision'])
    expect(await kinds(compliance)).toEqual(['consent', 'consent'])
    expect(await kinds(developer)).toEqual(['decision', 'event', 'event'])
    expect(await hits(compliance, { text: 'timeline.viewed' })).toBe(3)

    const counts = async () => (await central.admin('/api/events/counts')).counts
    expect(await counts()).toMatchObject([{ event_type: 'shop.order', accepted: 120, rejected: 1 }])
    federation.now += HOUR
    expect(await counts()).toEqual([])
  })
})
