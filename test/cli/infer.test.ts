import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { describe, expect, it } from 'vitest'
import { parse } from 'yaml'
import { readBundleFolder } from '../../cli/bundles/folder.ts'
import { valueAt } from '../../contracts/external/paths.ts'
import { command } from '../support/commands.ts'
import { ndjson, SAMPLES, track } from '../support/samples.ts'
import { scratch } from '../support/scratch.ts'

const infer = (content, ...flags) =>
  command(['contract', 'infer', join(scratch({ samples: content }), 'samples'), ...flags])

const eventsOf = ({ json }) => parse(json.contract).categories.app.events

describe('pulse contract infer', () => {
  it('drafts types and paths, and marks what looks personal', async () => {
    const events = eventsOf(await infer(ndjson(SAMPLES)))
    expect(events.order_completed).toEqual({
      external_names: ['Order Completed'],
      purpose: 'analytics.usage',
      allowed_sources: ['billing'],
      retention_days: 90,
      fields: {
        codes: { type: 'list<optional<string>>', pii: false },
        contact: { type: 'string', pii: true },
        gift: { type: 'bool', pii: false },
        order_id: { type: 'string', pii: false, from: 'orderId' },
        paid_at: { type: 'timestamp', pii: false },
        products_price: { type: 'list<f64>', pii: false, from: 'products[].price' },
        products_sku: { type: 'list<string>', pii: false, from: 'products[].sku' },
        products_tags: { type: 'list<string>', pii: false, from: 'products[].tags[]' },
        quantity: { type: 'i64', pii: false },
        shipping_address_line1: { type: 'string', pii: true, from: 'shipping_address.line1' },
        shop_name: { type: 'string', pii: false, from: 'shop.name' },
        sold_by: { type: 'string', pii: true },
        subject_id_2: { type: 'string', pii: false, from: 'subject_id' },
        total: { type: 'f64', pii: false },
        utm_source: { type: 'string', pii: false, from: '["utm.source"]' },
        winner: { type: 'string', pii: true },
      },
    })
    const personal = ({ fields }) => Object.keys(fields).filter((name) => fields[name].pii)
    expect(personal(events.traits_changed)).toEqual(['email', 'first_name', 'name'])
    expect(personal(events.page_viewed)).toEqual(['url'])
  })

  it('writes a bundle that compiles and takes every sample', async () => {
    const dir = join(scratch(), 'bundle')
    expect((await infer(ndjson(SAMPLES), '--bundle', dir)).json).toMatchObject({
      messages: 8,
      event_types: 6,
    })
    const { external } = await readBundleFolder(dir)
    expect(external.purposes.get('Analytics')).toEqual(['analytics.usage'])
    const results = SAMPLES.filter(({ type }) => type !== 'alias').map(
      ({ type, event, properties, traits }) => {
        const mapped = type === 'identify' ? external.traitEvents[0] : external.events.get(event ?? type)
        const read = mapped.fields.map(({ field, paths }) => [
          field.name,
          valueAt(properties ?? traits, paths[0].steps),
        ])
        return mapped.type.validate(Object.fromEntries(read))
      },
    )
    expect(results.filter(({ problem }) => problem)).toEqual([])
    expect(results[0].fields).toMatchObject({ products_sku: ['QB-1', 'QB-2'], shop_name: 'Quokka Books' })
    expect(readFileSync(join(dir, 'telemetry.yaml'), 'utf8')).toContain('mixed is left out')
  })

  it('gives the same draft however the samples were saved', async () => {
    const { json } = await infer(ndjson(SAMPLES))
    const pretty = (value) => JSON.stringify(value, null, 2)
    const batches = [{ batch: SAMPLES.slice(0, 3), writeKey: 'k' }, { batch: SAMPLES.slice(3) }]
    const files = [
      JSON.stringify(SAMPLES),
      pretty(SAMPLES.toReversed()),
      SAMPLES.map(pretty).join('\n\n'),
      SAMPLES.map((each) => JSON.stringify(each)).join(''),
      ndjson(batches),
      pretty(batches),
      pretty({ batch: SAMPLES }),
      ndjson(SAMPLES.map(({ type, ...rest }) => rest)),
      `\uFEFF${ndjson(SAMPLES).replaceAll('\n', '\r\n')}`,
      Buffer.from(`\uFEFF${ndjson(SAMPLES)}`, 'utf16le'),
      gzipSync(ndjson(SAMPLES)),
    ]
    for (const file of files) expect((await infer(file)).json).toEqual(json)
  })

  it('prints no value, not even one that is a key or in the name of an event', async () => {
    const { stdout, stderr, json } = await infer(
      ndjson([
        ...SAMPLES,
        track('cust-77', 'Scored', {
          by_mail: { 'yara@quill.example': 1 },
          by_name: { quentin: 1 },
          zelda: 1,
        }),
        track('cust-88', 'Scored', {
          by_name: { quirin: 2 },
          by_sku: { 'QB-9911': { n: 1 } },
          '+4915112345678': 1,
        }),
        track('cust-88', 'Scored', { by_guest: { 'Quincy Adams': true }, by_id: { 'cust-77': 1 } }),
        track('cust-77', 'Zelda Quill Signed Up', {}),
        track('cust-77', 'Mailed yara@quill.example', {}),
        track('cust-77', 'Order 50314 Shipped', {}),
        { type: 'qtype' },
      ]),
    )
    expect(stdout + stderr).not.toMatch(
      /zelda|yara|yorick|quill|quen|quirin|quinc|quokka|qb-|cust-|503|4915|qpro|qtype/i,
    )
    expect(stderr).toMatch(/Values skipped.*: 1\nEvent names left out.*: 3/)
    expect(eventsOf({ json }).scored.fields.by_name).toEqual({
      type: 'map<string, optional<i64>>',
      pii: true,
    })
  })

  it('takes a guest and the account that they sign in to for one person', async () => {
    const invited = (ids) => ({ ...track('', 'Invited Zelda', {}), ...ids })
    const scored = (ids) => ({ ...track('', 'Scored', { zelda: 1 }), ...ids })
    const [guest, account] = [{ anonymousId: 'g-1' }, { userId: 'cust-1' }]
    const signIn = { type: 'identify', ...guest, ...account, traits: { firstName: 'Zelda' } }
    const { stdout } = await infer(
      ndjson([invited(guest), scored(guest), invited(account), scored(account), signIn]),
    )
    expect([stdout.includes('scored'), /zelda/i.test(stdout)]).toEqual([true, false])
  })

  it('keeps a key that many people use, although it is also the name of one', async () => {
    const samples = ['a', 'b'].map((each) => track(each, 'Bought', { price: 1, last_name: 'Price' }))
    expect(Object.keys(eventsOf(await infer(ndjson(samples))).bought.fields)).toEqual(['last_name', 'price'])
  })

  it.for([
    ['broken JSON', `${ndjson(SAMPLES)}{"userId": zelda}\n`, 'samples:9 this is not JSON'],
    ['a file that is cut short', '{"userId": "zelda", "event": "zel', 'ends in the middle'],
    ['a table', 'userId,event\nzelda,Bought\n', 'samples:1 this is not JSON'],
    ['another encoding', Buffer.from('{"userId": "zeldä"}', 'latin1'), 'not UTF-8'],
    ['a damaged archive', gzipSync(ndjson(SAMPLES)).subarray(0, 60), 'incomplete gzip'],
    ['no messages', '"zelda"\n[1]', 'nothing to draft from'],
    ['an empty file', '', 'nothing to draft from'],
  ])('refuses %s, and quotes nothing', async ([, content, problem]) => {
    const { code, stdout, stderr } = await infer(content)
    expect([code, stdout]).toEqual([1, ''])
    expect(stderr).toContain(problem)
    expect(stderr).not.toMatch(/zel/i)
  })
})
