import { readdirSync, readFileSync } from 'node:fs'
import { MemoryLevel } from 'memory-level'
import { describe, expect, it } from 'vitest'
import { Spool } from '../../daemon/reports/spool.ts'
import { readEnvelope } from '../../protocols/reports/envelope.ts'
import { report } from '../support/reports.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

describe('the envelope', () => {
  it.skipIf(!hasShared)("takes the specification's two examples as they are", () => {
    const file = readdirSync(sharedPath('seeds')).find((name) => name.startsWith('002_'))
    const examples = readFileSync(sharedPath(`seeds/${file}`), 'utf8')
      .match(/^\{$.*?^\}$/gms)
      .map((text) => JSON.parse(text))
    expect(examples.map(({ event_type }) => event_type)).toEqual(['health', 'trigger_fired'])
    expect(examples.map(readEnvelope)).toEqual(examples)
  })

  it.each([
    [{ schema_version: '2.0' }, 'UNSUPPORTED_VERSION'],
    [{ schema_version: 1 }, 'SCHEMA_VIOLATION'],
    [{ source_data_age_ms: '1500' }, 'SCHEMA_VIOLATION'],
    [{ occurred_at: '2026-09-09T07:30:00Z' }, 'SCHEMA_VIOLATION'],
    [{ occurred_at: '2026-09-09T07:30:00.000+02:00' }, 'SCHEMA_VIOLATION'],
    [{ event_type: 'error' }, 'SCHEMA_VIOLATION'],
    [{ api_key: 'hunter2' }, 'SCHEMA_VIOLATION'],
    [{ payload: { warning_code: 'A', degrades: 'yes' } }, 'SCHEMA_VIOLATION'],
  ])('refuses %j', (change, reason_code) => {
    expect(readEnvelope(report(change))).toMatchObject({ reason_code })
  })

  it('takes a later minor version, and keeps none of its new fields', () => {
    const known = report({ schema_version: '1.7' })
    expect(readEnvelope({ ...known, region: 'eu', payload: { ...known.payload, more: 1 } })).toEqual(known)
  })
})

it('a full spool gives up its oldest heartbeats before any warning, over a restart too', async () => {
  const level = new MemoryLevel()
  const of = (event_type, event_id) => ({ event_type, event_id })
  await (await Spool.open(level, 3)).add([of('warning', 'a'), of('health', 'b'), of('health', 'c')])
  const spool = await Spool.open(level, 3)
  await spool.add([of('health', 'd')])
  const left = [...(await spool.oldest(10)).values()].map(({ event_id }) => event_id)
  expect([left, spool.dropped]).toEqual([['a', 'c', 'd'], 1])
})
