import { describe, expect, it } from 'vitest'
import { diffBundles } from '../../contracts/evolution/diff.ts'
import { DeclaredPaths, parsePath, valueAt, withKey } from '../../contracts/external/paths.ts'
import { publicReachOf } from '../../contracts/external/public-reach.ts'
import { action, bundle, field, mistakes } from './bundles.ts'

const ORDER = {
  shop: { name: 'North', owner: 'Ann' },
  products: [{ sku: 'a', tags: ['x', 'y'] }, { price: 2 }, { sku: 'c', tags: ['z'] }],
  'utm.source': 'mail',
  'Plan Name': 'pro',
}

describe('a path', () => {
  it.each([
    ['shop.name', 'North'],
    ['products[].sku', ['a', 'c']],
    ['products[2].sku', 'c'],
    ['products[].tags[]', ['x', 'y', 'z']],
    [withKey('', 'utm.source'), 'mail'],
    ['Plan Name', 'pro'],
    ['shop.name.length', undefined],
    ['shop.constructor', undefined],
    ['shop[].name', undefined],
  ])('%s finds %j', (text, expected) => {
    expect(valueAt(ORDER, parsePath(text).steps)).toEqual(expected)
  })

  it('keeps a list in step with its source when asked to', () => {
    expect(valueAt(ORDER, parsePath('products[].sku').steps, true)).toEqual(['a', null, 'c'])
  })

  it.each(['', '.a', 'a.', 'a..b', '[]', 'a[', 'a[x]', 'a[]b', '$.', `${'a.'.repeat(16)}a`])(
    'is not %j',
    (text) => {
      expect(parsePath(text)).toBeUndefined()
    },
  )

  it('tells what no path reads', () => {
    const [declared, others] = [new DeclaredPaths(), new Set()]
    for (const text of ['shop.name', 'products[].sku', 'Plan Name']) declared.add(parsePath(text).steps)
    declared.findOthers(ORDER, (path, key) => others.add(withKey(path, key)))
    expect([...others]).toEqual(['shop.owner', 'products[].tags', 'products[].price', '["utm.source"]'])
  })
})

describe("the contract's mapping", () => {
  const other = (more) => ({ other: { purpose: 'usage', retention_days: 30, ...more } })

  it('refuses a name that two event types claim, a broken path, and a list for a single value', () => {
    const event = { external_names: ['Order Completed', 'shop.other'] }
    const fields = {
      a: field('string', { from: 'shop..name' }),
      b: field('string', { from: 'products[].sku' }),
    }
    expect(
      mistakes({ event, fields, events: other({ external_names: ['Order Completed'] }) }).sort(),
    ).toEqual([
      'duplicate: "Order Completed" is already a name of shop.order',
      'duplicate: "shop.other" is already a name of shop.other',
      expect.stringContaining('expected a path such as'),
      expect.stringContaining('a path with [] gives a list'),
    ])
  })

  it('lets several event types record traits', () => {
    const named = { external_names: ['identify'] }
    expect(bundle({ event: named, events: other(named) }).external.traitEvents).toHaveLength(2)
  })

  it('is shown to the signers when it changes', () => {
    const next = bundle({ event: { external_names: ['Paid'] }, fields: { a: field('u8', { from: 'b' }) } })
    const { changes } = diffBundles(bundle({ fields: { a: field('u8') } }), next)
    expect(changes.map(({ code, verdict }) => `${verdict} ${code}`).sort()).toEqual([
      'review external_names_changed',
      'review from_changed',
    ])
  })

  it('warns of mail and money that a public event sets off or sways, and of nothing else', () => {
    const mail = action({ target: 'external_provider', side_effect: 'outbound_message' })
    const credit = action({
      target: 'billing',
      side_effect: 'billing_state_change',
      idempotency_key: '{subject_id}',
    })
    const onOther = { on_event: { type: 'shop.other' }, max_event_age: '1h' }
    const warned = publicReachOf(
      bundle({
        event: { allowed_sources: ['public'] },
        events: other(),
        actions: { mail, credit },
        rules: [
          { id: 'banner' },
          { id: 'direct', propose: 'mail' },
          { id: 'swayed', propose: 'credit', ...onOther, applies_when: 'subject.features.orders > 3' },
          { id: 'apart', propose: 'mail', ...onOther },
        ],
      }),
    )
    expect(warned.map(({ message }) => message.split(',')[0])).toEqual([
      'direct sends a message because of shop.order',
      'swayed moves money because of shop.order',
    ])
  })
})
