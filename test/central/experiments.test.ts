import { describe, expect, it } from 'vitest'
import { headcount } from '../../central/analytics/insights/disclosure.ts'
import { recordAnalysis } from '../../central/decisions/experiments/analyses.ts'
import { units } from '../../central/decisions/experiments/assignments/tables.ts'
import { ExperimentOutcomes } from '../../central/decisions/experiments/outcomes.ts'
import { analysisOf } from '../../central/decisions/experiments/questions.ts'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import { order, rule } from '../support/bundles.ts'
import { desk } from '../support/commands.ts'
import { experiment, trialBundle } from '../support/experiments.ts'
import { Federation } from '../support/federation.ts'
import { DATABASES } from '../support/postgres.ts'
import { key } from '../support/records.ts'

const NO_HOLDOUT = { holdout: { share: 0 } }
const consent = (identity, more) => ({
  identity,
  consent: { analytics: true, offers: true, experiments: true, ...more },
})
const refund = (identity, id) => order(identity, id, 1, { event_type: 'shop.refund' })
const named = (prefix, count) => Array.from({ length: count }, (_, at) => `${prefix}-${at}`)

async function trial(bundle, { urls, isSeeded = true } = {}) {
  const { federation, central } = await Federation.withCentral({ bundle, urls })
  const { run } = desk(federation, central)
  const send = async (items) => {
    federation.now++
    for (let at = 0; at < items.length; at += 500) {
      const page = items
        .slice(at, at + 500)
        .map((item) => (item.consent ? item : { ...item, emitted_at: instant(federation.now) }))
      expect((await federation.post(central, page)).code).toBeLessThan(300)
    }
  }
  // Fixed units, since one random draw in a thousand fails the sample ratio check.
  const fixed = Array.from({ length: 400 }, (_, subject) => ({ subject, unit: `${subject}` }))
  if (isSeeded) await federation.inDatabase((tx) => tx.insert(units, fixed))
  let rounds = 0
  /** Has each person place a large order, and returns those who got the offer. The amount says who it was. */
  const offer = async (people) => {
    const id = `large-${rounds++}`
    await send(people.map((each, at) => order(each, id, 1000 + at)))
    const made = (await federation.rows('decisions')).filter(({ rule_id }) => rule_id === 'OFFER')
    const inputs = made
      .filter(({ event_id }) => event_id === id)
      .flatMap(({ snapshot }) => JSON.parse(snapshot) ?? [])
    return inputs.map(({ snapshot }) => people[snapshot.event.fields.cents - 1000]).sort()
  }
  return {
    ...{ federation, central, send, offer },
    pulse: (line, ...rest) => run(`${line} --url ${central.adminUrl}`, ...rest),
    audited: async (kind) =>
      (await federation.rows('audit_records'))
        .map(({ body }) => JSON.parse(body))
        .filter((body) => body?.kind === kind),
  }
}

describe.for(DATABASES)('an experiment on $name', ({ name, isMissing, urls }) => {
  it.skipIf(isMissing)('is ramped, measured, stopped by its guardrail and concluded', async () => {
    const at = (rollout) =>
      trialBundle([{ experiment: experiment({ rollout, population: { size_target: 300 } }) }, NO_HOLDOUT])
    const { federation, central, send, offer, pulse, audited } = await trial(at(0.5), { urls: await urls() })
    if (name === 'PostgreSQL') {
      const keys = central.ledger.registry.central
      const peer_keys = [...keys.peer_keys, key('replica').publicKey]
      await federation.amend(central, { central: { ...keys, peer_keys } })
      await federation.central({ name: 'replica', peers: [central] })
    }
    const people = named('person', 320)
    await send([
      ...people.map((each) => consent(each)),
      consent('private', { experiments: false }),
      consent('thrifty'),
    ])
    await send([order('private', 'a', 5000), order('thrifty', 'a', 1)])
    const early = await offer(people)
    await federation.publish(central, at(1))
    const treated = await offer(people)
    expect(treated).toEqual(expect.arrayContaining(early))
    expect(treated.length).toBeGreaterThan(early.length)

    // The control is logged too, but not someone who did not consent, or for whom no rule would have fired.
    const control = people.filter((each) => !treated.includes(each))
    const report = async () => (await pulse('experiment report offer')).json
    expect(await report()).toMatchObject({
      verdict: 'too_early',
      exposed: [{ people: control.length }, { people: treated.length }],
    })
    expect((await pulse('rule stats')).json.suppressed.held_out).toBe(320 - early.length + control.length + 1)
    const why = async (identity) => (await pulse(`rule why OFFER --identity ${identity}`)).json
    expect(await why(control[0])).toMatchObject({
      outcome: 'held_out',
      experiment: { variant: 'control', variant_required: 'treatment' },
    })
    expect((await why('private')).experiment.left_out).toBe('no_consent')
    expect((await audited('decision'))[0].decision_context.layers_consulted[1]).toEqual({
      ...{
        layer: 'experiment',
        experiment_id: 'offer',
        assignment: 'treatment',
        assignment_method: 'hash_split',
      },
    })

    // The clock runs ahead for one look, which must not leave the guardrail unwatched until then.
    const ahead = 10 * DAY
    federation.now += ahead
    await expect
      .poll(async () => (await pulse('experiment list')).json.latest?.as_of)
      .toBe(instant(federation.now))
    federation.now += 2 * HOUR - ahead
    await send(treated.map((each) => refund(each, 'r')))
    federation.now += DAY
    await expect
      .poll(() => audited('experiment_stopped'))
      .toMatchObject([{ experiment_id: 'offer', actor: null }])
    expect((await pulse('experiment list')).json).toMatchObject({
      status: 'stopped',
      latest: { verdict: 'guardrail_breached' },
    })
    expect(await pulse('experiment resume offer')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('refunds@v1'),
    })
    expect((await pulse('decision replay --all')).json).toMatchObject({
      identical: early.length + treated.length,
      different: 0,
    })

    await send([{ identity: control[0], consent: { experiments: false } }])
    expect(await federation.rows('experiment_exposures')).toHaveLength(319)
    federation.now += 2 * DAY
    expect(await offer(treated)).toEqual([])
    federation.now += 20 * DAY
    await expect.poll(() => audited('experiment_concluded')).toHaveLength(1)
    const final = await report()
    expect(final.metrics[1].variants).toMatchObject([{ mean: 0, people: control.length - 1 }, { mean: 1 }])
    // A slow replica ends a look that another has overtaken.
    const [bundle, now] = [at(1), federation.now]
    const own = bundle.experiments.get('offer')
    for (const began of [now, now - 20 * DAY])
      await federation.inDatabase((tx) =>
        recordAnalysis(tx, own, analysisOf(own, new ExperimentOutcomes(bundle, own, began)), {
          now,
          tookMs: 0,
        }),
      )
    federation.now += 90 * DAY
    await expect.poll(() => federation.rows('experiment_exposures')).toEqual([])
    expect(await report()).toEqual(final)
    for (const kind of ['experiment_stopped', 'experiment_concluded'])
      expect(await audited(kind)).toHaveLength(1)
  })
})

describe('an experiment', () => {
  it('counts only what a person did after exposure and within the window, and holds over a pause and a new salt', async () => {
    const bundle = trialBundle([{ experiment: experiment({ population: { size_target: 300 } }) }, NO_HOLDOUT])
    const { federation, central, send, offer, pulse } = await trial(bundle)
    const people = named('person', 320)
    await send(people.map((each) => consent(each)))
    const treated = await offer(people)
    await send(treated.flatMap((each) => [order(each, 'again', 1), order(each, 'and again', 1)]))
    federation.now += 2 * DAY + 1
    await send(people.map((each) => order(each, 'too late', 1)))
    const { json } = await pulse('experiment report offer')
    expect(json).toMatchObject({ verdict: 'winner', winner: 'treatment', series: [{ day: '2030-01-03' }] })
    expect(json.metrics[0].variants).toMatchObject([{ mean: 0 }, { mean: 1, people: treated.length }])

    expect((await pulse('experiment pause ofer --reason slip')).stderr).toContain('did you mean "offer"')
    await pulse('experiment pause offer --reason typo')
    expect(await offer(treated.slice(0, 5))).toEqual([])
    await pulse('experiment resume offer')

    const rotations = '/api/identity/rotations'
    await federation.rotateSalt(central)
    await expect.poll(async () => (await central.admin(rotations)).rotations[0].state).toBe('completed')
    // Without the exposures, which would hold the variants by themselves.
    await federation.inDatabase((tx) => tx.on().deleteFrom('experiment_exposures').execute())
    expect(await offer(people)).toEqual(treated)

    // A variant that drives people to withdraw from the metric is no longer compared with like people.
    await send(treated.slice(60).map((identity) => ({ identity, consent: { analytics: false } })))
    expect((await pulse('experiment report offer')).json.verdict).toBe('sample_ratio_mismatch')

    // Its exposures go 90 days after it left the bundle, which is before 90 days after its end.
    await federation.publish(central, trialBundle([]))
    federation.now += 91 * DAY
    await expect.poll(() => federation.rows('experiment_exposures')).toEqual([])
  })

  it('shows against the holdout what it did to everyone else', async () => {
    const { federation, central, send, offer } = await trial(
      trialBundle([{ experiment: experiment() }, { holdout: { share: 0.4 } }]),
    )
    const people = named('person', 240)
    await send([...people.map((each) => consent(each)), consent('private', { experiments: false })])
    const treated = await offer([...people, 'private'])
    federation.now += DAY
    await send([
      ...people.map((each) => order(each, 'anyway', 1)),
      ...treated.map((each) => order(each, 'moved', 1)),
    ])
    const ask = (metric) => central.admin('/api/insights/holdout', 'POST', { metric, from: '2030-01-02' })

    const exposed = (await federation.rows('experiment_exposures')).length
    expect(await ask('orders')).toMatchObject({
      held_out: { people: headcount(240 - exposed), mean: 1 },
      others: { people: headcount(exposed) },
      difference: { value: expect.closeTo(treated.length / exposed, 1), is_clear: true },
      caveats: [],
    })
    expect(await ask('refunds')).toMatchObject({ held_out: { mean: null }, difference: null })

    await send(treated.map((identity) => ({ identity, consent: { experiments: false } })))
    expect(await ask('orders')).toMatchObject({
      caveats: [expect.stringContaining('nothing is compared')],
      difference: null,
    })
  })

  it('exposes nobody, in any variant, whose action would have been suppressed', async () => {
    const bundle = trialBundle([{ experiment: experiment() }, NO_HOLDOUT], (shop) => {
      shop.actions.banner.idempotency_key = '{subject_id}:{now_day}'
      shop.rules.push(rule('SMALL', 'event.cents < 1000'))
    })
    const { federation, send, offer } = await trial(bundle, { isSeeded: false })
    const [spent, unwilling] = [named('spent', 20), named('unwilling', 20)]
    await send([
      ...spent.flatMap((each) => [consent(each), order(each, 'small', 1)]),
      ...unwilling.map((each) => consent(each, { offers: false })),
    ])
    await offer([...spent, ...unwilling])
    expect(await federation.rows('experiment_exposures')).toEqual([])
    federation.now += DAY
    await offer([...spent, ...unwilling])
    expect(await federation.rows('experiment_exposures')).toHaveLength(20)
  })

  it('lets a bandit move newcomers within its bounds, moves nobody else, and replays the weights that were used', async () => {
    const assignment = { method: 'thompson', min_weight: 0.1 }
    const { federation, send, offer, pulse, audited } = await trial(
      trialBundle([{ experiment: experiment({ assignment }) }, NO_HOLDOUT]),
    )
    const [first, later] = [named('first', 140), named('later', 100)]
    await send([...first, ...later].map((each) => consent(each)))
    const treated = await offer(first)
    await send(treated.map((each) => order(each, 'again', 1)))
    federation.now += 3 * DAY
    await expect.poll(() => audited('experiment_reweighted')).toMatchObject([{ weights: [0.1, 0.9] }])
    expect(await offer(first)).toEqual(treated)
    const newcomers = await offer(later)
    expect(newcomers.length).toBeGreaterThan(70)
    expect((await pulse('decision replay --all')).json).toMatchObject({
      identical: 2 * treated.length + newcomers.length,
      different: 0,
    })
    const { json } = await pulse('experiment report offer')
    expect(json).toMatchObject({ weights: [{ weights: [0.1, 0.9] }] })
    expect(json.sample_ratio.p).toBeGreaterThan(1e-6)
    expect(json.metrics[0].variants[1].against_control.fixed_horizon).toBeNull()
  })
})
