import { expect, it } from 'vitest'
import { diffBundles } from '../../contracts/evolution/diff.ts'
import { retentionScheduleOf } from '../../contracts/privacy/retention-schedule.ts'
import { analyseBundle } from '../../contracts/rules/analysis.ts'
import { sampleMessage } from '../../contracts/templates/sample.ts'
import { parseServiceItem } from '../../protocols/telemetry/batch.ts'
import { asWritten } from '../../protocols/telemetry/ids.ts'
import { rule } from '../support/bundles.ts'
import { peopleBundle } from '../support/people.ts'

const declaring = (first_name) => (shop) => Object.assign(shop.profile.first_name, first_name)
const printing = (text) => (shop) => Object.assign(shop.documents[0].template, { text })

it.for([
  [declaring({ purpose: 'ofers' }), /unknown purpose "ofers"; did you mean "offers"/],
  [declaring({ type: 'list<string>' }), /a single value/],
  [declaring({ pii: false }), /always personal/],
  [printing('{{#if profile.firstname}}x{{/if}}'), /did you mean "first_name"/],
  [(shop) => shop.rules.push(rule('R2', 'profile.first_name == "Ann"')), /profile/],
])('refuses mistake %# in or about a profile', ([edit, message]) => {
  expect(() => peopleBundle(edit)).toThrow(message)
})

it('prints nothing for a missing value outside a condition, and warns of that', async () => {
  const bundle = peopleBundle((shop) => {
    printing('Hi {{profile.first_name}}!')(shop)
    shop.rules = []
  })
  const textWith = (profile) => sampleMessage(bundle, bundle.templates.get('note'), { profile, now: 0 }).text
  expect([textWith(['first_name=Ann']), textWith([])]).toEqual(['Hi Ann!', 'Hi !'])
  expect(await analyseBundle(bundle, undefined)).toMatchObject([
    {
      severity: 'warning',
      code: 'unguarded_value',
      message: expect.stringMatching(/^note .* profile.first_name/),
    },
  ])
})

it('previews a value, lists how long it is kept, and has the signers review each change', () => {
  const bundle = peopleBundle()
  const note = bundle.templates.get('note')
  const textWith = (profile) => sampleMessage(bundle, note, { profile, now: 0 }).text
  expect([note.profileFields, textWith(['first_name=Ann']), textWith([])]).toEqual([
    ['first_name'],
    'Hello Ann.',
    'Hello.',
  ])
  expect(retentionScheduleOf(bundle)).toContainEqual(
    expect.objectContaining({ kind: 'profile', name: 'city', kept: 'until analytics is revoked' }),
  )
  const next = peopleBundle((shop) => {
    shop.profile = { first_name: { ...shop.profile.first_name, purpose: 'ops' }, town: shop.profile.city }
  })
  expect(
    diffBundles(bundle, next).changes.map(({ name, code, verdict }) => `${name} ${code} ${verdict}`),
  ).toEqual([
    'profile.first_name purpose_changed review',
    'profile.town added review',
    'profile.city removed review',
  ])
})

it('keeps an anonymous id apart from the identity with the same text, and refuses a placeholder for one', () => {
  const identityOf = (identity) => parseServiceItem({ identity, consent: { offers: true } }).data?.identity
  const guest = identityOf({ anonymous_id: 42 })
  expect([guest === identityOf(42), identityOf(guest), asWritten(guest)]).toEqual([
    false,
    guest,
    { anonymous_id: '42' },
  ])
  for (const anonymous_id of ['undefined', '', null, guest, ['a'], 'x'.repeat(257)])
    expect(identityOf({ anonymous_id })).toBeUndefined()
  expect(identityOf({ anonymous_id: 'a', user_id: 'b' })).toBeUndefined()
})
