import { describe, expect, it } from 'vitest'
import { Person } from '../../../central/people/identity/identifiers.ts'
import { instant } from '../../../protocols/time.ts'
import { T0 } from '../../support/records.ts'
import { refusal } from '../../support/refusal.ts'
import { mapping, STRANGER } from './mapping.ts'

const applying = (person, more) => ({ person, enrols: true, ...more })

describe('a person', () => {
  it('is enrolled once, only when asked for by name, and is then found by name, handle or pseudonym', async () => {
    const { ingest, admin, rights, dispatch } = await mapping()
    const [{ handle }] = await rights.standings(['ann'])
    const unknown = { handle, pseudonym: null, tombstone: null }
    expect(await ingest.admit([applying('ann', { enrols: false }), applying(handle)])).toEqual([
      unknown,
      unknown,
    ])

    const [ann, bob, again] = await ingest.admit(['ann', 'bob', 'ann'].map((name) => applying(name)))
    const pseudonym = { handle, generation: 1, subject_id: expect.stringMatching(/^subj_[0-9a-f]{64}$/) }
    expect([ann, again]).toEqual([{ ...unknown, pseudonym }, ann])
    expect(await ingest.admit([applying('ann'), applying(bob.handle)])).toEqual([ann, bob])
    expect(await rights.standings(['bob', handle])).toEqual([bob, ann])
    expect(await admin.find(['bob', 'cat', handle])).toEqual([bob.pseudonym, null, ann.pseudonym])
    const subjects = [bob.pseudonym.subject_id, STRANGER]
    expect(await ingest.describe(subjects)).toEqual([bob.pseudonym, null])
    expect(await dispatch.resolve(subjects)).toEqual(['bob', null])
    expect([handle, `${handle}0`, `0${handle}`].map((each) => Person.safeParse(each).success)).toEqual([
      true,
      false,
      false,
    ])
  })

  it('has keys and a marketing id that are theirs alone', async () => {
    const { dispatch, enrol, rows } = await mapping()
    const [ann, bob] = [await enrol('ann'), await enrol('bob')]
    const asked = [
      [ann.subject, 'a'],
      [ann.subject, 'b'],
      [bob.subject, 'a'],
      [ann.subject, 'a'],
      [STRANGER, 'a'],
    ]
    const keys = await dispatch.bindKeys(asked.map(([subject, key]) => ({ subject, key })))
    expect([new Set(keys).size, keys[3], keys[4]]).toEqual([4, keys[0], null])
    const ids = await dispatch.toMarketing([ann.subject, STRANGER, bob.subject])
    expect(ids).toEqual([expect.stringMatching(/^mkt_[0-9a-f]{64}$/), null, expect.any(String)])
    expect(await dispatch.fromMarketing([ids[2], 'mkt_0', ids[0]])).toEqual([
      bob.pseudonym,
      null,
      ann.pseudonym,
    ])
    expect(await rows('marketing_ids')).toHaveLength(2)
  })

  it('can see all that is held of them', async () => {
    const { rights, enrol } = await mapping()
    const { subject } = await enrol('ann')
    expect(await rights.holdingsOf(subject)).toEqual({
      identity: 'ann',
      profile: {},
      marketing_subject_id: expect.any(String),
      pseudonyms: [{ subject_id: subject, generation: 1 }],
      contacts: { email: null, push: [] },
      referrals: { referred: 0, was_referred_at: null, codes_expire_at: [] },
    })
    expect(await rights.holdingsOf(STRANGER)).toBeNull()
  })
})

describe('someone who was erased', () => {
  it('is not brought back by anything sent before, and returns under a pseudonym that nobody can link', async () => {
    const { ingest, rights, dispatch, enrol, time } = await mapping()
    const ann = await enrol('ann')
    await ann.erase()
    const tombstone = { lookup: ann.lookup, erased_at: time.now, revocations: [] }
    const gone = { handle: ann.handle, pseudonym: null, tombstone }
    expect(await ingest.admit([applying('ann'), applying('ann', { asked_at: time.now })])).toEqual([
      gone,
      gone,
    ])
    expect(await rights.standings(['ann'])).toEqual([gone])

    const back = await enrol('ann')
    expect(await dispatch.resolve([ann.subject, back.subject])).toEqual([null, 'ann'])
    // As when the journal is replayed.
    await rights.erase({ tombstone, subject_id: ann.subject })
    expect(await dispatch.resolve([back.subject])).toEqual(['ann'])
  })

  it('leaves the latest time and every revocation on their tombstone, in whatever order these come', async () => {
    const { ingest, rights, enrol } = await mapping()
    const { handle, lookup } = await enrol('ann')
    const marks = await ingest.marks(
      ['a', 'b'].map((change_id) => ({ handle, purpose: 'offers', change_id })),
    )
    const stone = (erased_at, ...revocations) => ({ lookup, erased_at, revocations })
    await ingest.raiseTombstones([stone(9, marks[0]), stone(5, marks[1], marks[0])])
    expect((await rights.standings(['ann']))[0].tombstone).toEqual(stone(9, ...marks))
  })
})

describe('someone whom a restore made the mapping forget', () => {
  it('keeps their pseudonym, and gets their identity back when they are next named', async () => {
    const ann = await (await mapping()).enrol('ann')
    const { recovery, ingest, dispatch, rotation, enrol } = await mapping()
    const bob = await enrol('bob')
    const places = [
      { handle: ann.handle, subject_id: ann.subject },
      { handle: bob.handle, subject_id: STRANGER },
    ]
    expect(await recovery.reserve(places)).toEqual([{ ...ann.pseudonym, generation: 0 }, bob.pseudonym])
    await ingest.admit([applying(ann.handle)])
    expect([await dispatch.resolve([ann.subject]), await dispatch.toMarketing([ann.subject])]).toEqual([
      [null],
      [null],
    ])
    await rotation.rotateSalt(2)
    expect((await rotation.prepareRenamings('')).renamings).toMatchObject([{ origin: bob.subject }])

    await ingest.admit([applying('ann', { enrols: false }), applying('bob')])
    expect(await dispatch.find(['ann', 'bob'])).toEqual([{ ...ann.pseudonym, generation: 2 }, bob.pseudonym])
    expect(await dispatch.resolve([ann.subject])).toEqual(['ann'])
  })

  it("can still use a mail's link, which gives no place to someone who was erased", async () => {
    const before = await mapping()
    const [ann, bob] = [await before.enrol('ann'), await before.enrol('bob')]
    const requests = [ann.subject, bob.subject, STRANGER].map((subject) => ({ subject, text: 'stop' }))
    const [anns, bobs, none] = await before.dispatch.sealLinks(requests)
    expect(none).toBeNull()
    expect(await before.links.openLinks([anns])).toEqual([
      { handle: ann.handle, pseudonym: ann.pseudonym, text: 'stop' },
    ])

    const { links, ingest } = await mapping()
    await ingest.raiseTombstones([{ lookup: bob.lookup, erased_at: T0, revocations: [] }])
    expect(await links.openLinks([anns, bobs])).toMatchObject([
      {
        pseudonym: {
          handle: ann.handle,
          generation: 0,
          subject_id: expect.stringMatching(/^subj_[0-9a-f]{64}$/),
        },
      },
      { handle: bob.handle, pseudonym: null },
    ])
  })
})

describe('a new salt', () => {
  it('renames everyone, hands out a new pseudonym only once central knows it, and keeps the old ones good', async () => {
    const { rotation, dispatch, rights, enrol, time } = await mapping()
    const ann = await enrol('ann')
    const marketing = await dispatch.toMarketing([ann.subject])
    for (const generation of [2, 2]) await rotation.rotateSalt(generation)
    await expect(rotation.rotateSalt(4)).rejects.toThrow(
      refusal('no_generation', 'the latest generation is 2'),
    )
    expect(await rotation.listGenerations(null)).toEqual([
      { generation: 1, created_at: instant(T0), people: 1 },
      { generation: 2, created_at: instant(time.now), people: 0 },
    ])
    expect((await enrol('bob')).pseudonym.generation).toBe(2)

    const {
      renamings: [second, ...others],
      next,
    } = await rotation.prepareRenamings('')
    expect([second, others, next]).toMatchObject([{ origin: ann.subject, generation: 2 }, [], null])
    expect(await dispatch.find(['ann'])).toEqual([ann.pseudonym])
    await rotation.rotateSalt(3)
    const all = (await rotation.prepareRenamings('')).renamings
    const third = all.findLast(({ origin }) => origin === ann.subject)
    await rotation.commitRenamings([third, second, { subject_id: STRANGER, generation: 3 }])
    await rotation.commitRenamings([second])
    expect(await dispatch.find(['ann'])).toMatchObject([{ subject_id: third.subject_id, generation: 3 }])

    const subjects = [ann.subject, second.subject_id, third.subject_id]
    expect(await dispatch.resolve(subjects)).toEqual(['ann', 'ann', 'ann'])
    expect(await dispatch.toMarketing([third.subject_id])).toEqual(marketing)
    expect((await rights.holdingsOf(ann.subject)).pseudonyms).toEqual(
      subjects.map((subject_id, index) => ({ subject_id, generation: index + 1 })),
    )
    await ann.erase()
    await enrol('ann')
    expect(await dispatch.resolve(subjects)).toEqual([null, null, null])
  })

  it('reaches everyone, a page at a time', async () => {
    const { ingest, rotation } = await mapping()
    await ingest.admit(Array.from({ length: 501 }, (_, index) => applying(`person-${index}`)))
    await rotation.rotateSalt(2)
    const first = await rotation.prepareRenamings('')
    const rest = await rotation.prepareRenamings(first.next)
    expect([first.renamings.length, rest.renamings.length, rest.next]).toEqual([500, 1, null])
  })
})
