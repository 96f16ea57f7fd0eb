import { describe, expect, it } from 'vitest'
import { DAY, instant, MINUTE } from '../../protocols/time.ts'
import { Caller, Device } from '../support/devices.ts'
import { shop, starterBundle } from '../support/outbound.ts'
import { DATABASES } from '../support/postgres.ts'

const answerOf = ({ result, reason }) => reason ?? result.status

describe.for(DATABASES)('referrals on $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)('reward each friend once, and never oneself', async () => {
    const { federation, central, post, run, waiting } = await shop({ urls: await urls() })
    const consent = (identity) => ({
      identity,
      consent: { referrals: true },
      changed_at: instant(federation.now),
    })
    const backendFor = (identity) => new Caller(federation, central, 'billing', identity)
    const use = async (identity, code) => answerOf(await backendFor(identity).call('referral_use', { code }))
    const phone = await Device.of(federation, central, 'ann', { consents: false })
    expect((await phone.call('referral_code')).reason).toBe('consent_missing')
    await post(...['ann', 'bob', 'cid', 'dee'].map(consent), {
      identity: 'eve',
      consent: { personalization: true },
    })
    const { code } = await phone.ask('referral_code')
    const { code: bobs } = await backendFor('bob').ask('referral_code', { valid_days: 1 })

    expect(await use('ann', code)).toBe('self_referral')
    expect(await use('eve', code)).toBe('consent_missing')
    expect(await use('bob', 'AAAA')).toBe('unknown_code')
    const atOnce = await Promise.all([use('bob', code.toLowerCase()), use('bob', code), use('cid', code)])
    expect(atOnce.sort()).toEqual(['referred', 'referred', 'repeat'])
    expect(await use('ann', bobs)).toBe('self_referral')
    expect(await use('cid', bobs)).toBe('already_referred')

    await run('subject', 'erase', 'cid', '--yes')
    federation.now += 2 * DAY
    await post(consent('cid'))
    expect([await use('cid', code), await use('dee', bobs), await use('bob', code)]).toEqual([
      'already_referred',
      'expired',
      'repeat',
    ])
    const forged = { event_type: 'app.referral_succeeded', event_id: 'x', fields: { referral_number: 3 } }
    expect(await post({ identity: 'ann', ...forged })).toEqual(['source_not_allowed'])

    const rewards = (await waiting()).map(
      ({ subject_id, params }) => `${subject_id} ${params.referral_number}`,
    )
    expect(rewards.sort()).toEqual([1, 2].map((number) => `${phone.state.subject_id} ${number}`))
    // Actions wait, and say so, while their target is not set up.
    await expect
      .poll(() => central.status().warnings.map(({ code }) => code))
      .toContain('target_unconfigured')
  })
})

it('the first touch stays, in whatever order visits arrive, and a launch is marked beside it', async () => {
  const { federation, central, post, run, issue } = await shop({
    bundle: await starterBundle([
      'telemetry.yaml',
      'purpose: marketing.attribution',
      'purpose: marketing.attribution\n        allowed_sources: [billing]',
    ]),
  })
  const visit = (identity, utm_campaign, minutesAgo) => ({
    ...{ identity, event_type: 'app.installed', event_id: utm_campaign, fields: { utm_campaign } },
    emitted_at: instant(federation.now - minutesAgo * MINUTE),
  })
  await post(
    ...['ann', 'bob', 'cid'].map((identity) => ({ identity, consent: { 'marketing.attribution': true } })),
    ...[visit('ann', 'launch', 9), visit('ann', 'ads', 1)],
    ...[visit('bob', 'ads', 1), visit('bob', 'launch', 9)],
    ...[visit('cid', 'launch', 1), visit('cid', 'ads', 9)],
  )
  const { cohorts } = await central.admin('/api/semantic/cohorts')
  expect(cohorts).toContainEqual({ cohort: 'from_launch', members: 2, unknown: 0 })

  const params = { launch_id: 'v2', channel: 'show_hn', start: '2030-03-02T15:00:00Z' }
  const marked = await run(
    'action',
    'issue',
    'mark_launch_event',
    '--params',
    JSON.stringify(params),
    '--reason',
    'v2',
  )
  expect((await run('action', 'markers')).lines).toEqual([{ ...marked.json, params }])
  expect((await federation.rows('audit_records')).map(({ body }) => JSON.parse(body).kind)).toContain(
    'marker',
  )
  expect((await issue('mark_launch_event', 'ann', params)).error.message).toContain(
    'give an identity, unless',
  )
  expect((await issue('show_survey', undefined, { survey_id: 's' })).error.message).toContain(
    'give an identity',
  )
})

it.each([
  [['rules/channels/tour.yaml', 'start_onboarding_flow', 'mark_launch_event'], 'concerns no person, so only'],
  [
    ['actions.yaml', 'target: pulse', 'target: pulse\n    requires_consent: ops'],
    'leave requires_consent out',
  ],
])('a marker is refused where it would concern a person, case %#', async (edit, message) => {
  const { diagnostics } = await starterBundle(edit).catch((error) => error)
  expect(diagnostics.map((each) => each.message).join()).toContain(message)
})
