import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it } from 'vitest'
import { recentExamples, trainingExamples } from '../../central/decisions/models/examples.ts'
import { seeded } from '../../central/decisions/models/learning/random.ts'
import { readBundleFolder, writeBundleFolder } from '../../cli/bundles/folder.ts'
import { DAY, HOUR, instant } from '../../protocols/time.ts'
import { grant, metric, order, rule } from '../support/bundles.ts'
import { desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { churn, modelBundle, modelFiles, trainedChurn, uplift } from '../support/models.ts'
import { DATABASES } from '../support/postgres.ts'
import { key, T0 } from '../support/records.ts'
import { scratch } from '../support/scratch.ts'

const EXPERIMENT = {
  experiment: {
    id: 'offer',
    hypothesis: 'An offer brings another order',
    requires_consent: 'offers',
    starts_at: instant(T0),
    ends_at: instant(T0 + 20 * DAY),
    variants: [{ id: 'control' }, { id: 'treatment', bound_rule: 'OFFER' }],
    metrics: { primary: { metric: 'orders', as: 'rate' }, guardrails: ['week'], window: '2d' },
  },
}
const DOCUMENTS = [
  churn({ consent_required: 'scoring', inputs: ['subject.features.week@v1', 'subject.last_order'] }),
  uplift({ horizon: '2d' }),
  EXPERIMENT,
]

function shop(parts) {
  parts.purposes.scoring = parts.purposes.offers
  parts.metrics.week = metric({ window: 'rolling_7d' })
  parts.dimensions = { last_order: { type: 'timestamp', keep: 'latest', sources: [{ event: 'shop.order' }] } }
  parts.rules = [rule('OFFER', 'event.cents >= 1000 and coalesce(ml.churn.high, 1) > 0')]
}

const named = (count, prefix = 'p') => Array.from({ length: count }, (_, index) => `${prefix}${index}`)
const agree = (identity) => grant(identity, { consent: { analytics: true, offers: true, scoring: true } })
const orderAt = (identity, time) => order(identity, `at${time}`, 100, { emitted_at: instant(time) })
const warningsOf = (node) => () =>
  node.status().warnings.flatMap(({ code }) => (code.startsWith('model_') ? code : []))

async function send(federation, central, items) {
  for (let at = 0; at < items.length; at += 500) {
    const { outcomes } = await federation.post(central, items.slice(at, at + 500))
    expect(outcomes.filter((each) => each !== 'accepted' && each !== 'applied')).toEqual([])
  }
}

it('a model is trained, signed, used beside an experiment and retrained, and its decisions replay (invariants: engines kept apart, decisions replay)', async () => {
  const [federation, bundle] = [await Federation.found(), modelBundle(DOCUMENTS, shop)]
  const central = await federation.central({ central: { models: { drift_threshold: 100 } } })
  await federation.publish(central, bundle)
  const run = (line, ...rest) => desk(federation, central).run(line, ...rest, '--url', central.adminUrl)
  const folder = scratch()
  await writeBundleFolder(folder, modelFiles(DOCUMENTS, shop))
  await expect.poll(warningsOf(central)).toEqual(['model_untrained', 'model_untrained'])

  // Every second person ordered once and left, and the others order every five days.
  const people = named(560)
  const past = (identity, index) =>
    (index % 2 ? [21] : [21, 16, 11, 6, 1]).map((days) => orderAt(identity, T0 - days * DAY))
  await send(federation, central, [
    ...people.flatMap((identity, index) => [agree(identity), ...past(identity, index)]),
    ...named(50, 'unwilling').flatMap((identity, index) => [grant(identity), ...past(identity, index)]),
  ])
  const { json: first } = await run('model train churn')
  expect([first.people, first.outputs[0].people]).toEqual([448, 112])
  expect(first.outputs[0].auc).toBeGreaterThan(0.75)
  expect((await run('model list')).lines).toMatchObject([
    { state: 'untrained', candidates: [{ id: first.id }] },
    {},
  ])

  // A draft cannot declare that the unwilling agree.
  const presuming = scratch()
  await writeBundleFolder(
    presuming,
    modelFiles(DOCUMENTS, (parts) => {
      shop(parts)
      parts.purposes.scoring = {
        ...parts.purposes.offers,
        legal_basis: 'legitimate_interest',
        default_granted: true,
      }
    }),
  )
  expect((await run('model train churn --bundle', presuming)).stderr).toContain('only this draft grants')

  expect((await run('model add churn', folder)).json.id).toBe(first.id)
  await federation.publish(central, await readBundleFolder(folder))
  await expect.poll(async () => (await central.admin('/api/models/churn')).drift?.people).toBe(560)
  await send(
    federation,
    central,
    people.map((identity) => order(identity, 'large', 1000)),
  )
  const [{ decision_id, subject_id }, ...others] = await central.decisions()
  const { inputs, audit } = (await run('decision show', decision_id)).json
  expect(inputs.snapshot.ml['churn.high@v1']).toBeGreaterThan(0)
  expect(audit.body.decision_context.layers_consulted).toMatchObject([
    { layer: 'rules' },
    { layer: 'ml', models: [{ model: 'churn@v1', artifact: first.id }] },
    { layer: 'experiment', assignment: 'treatment' },
  ])

  // Examples hold what was known at the exposure, and wait until its window has closed.
  const survey = { bundle, model: bundle.models.get('lift@v1'), random: seeded(0), progress() {} }
  const sample = (take, context) => federation.inDatabase((tx) => take({ ...context, tx }), 'central', true)
  await send(federation, central, [agree('leaver')])
  await central.admin('/api/subjects/erase', 'POST', { identity: 'leaver' })
  federation.now += 3 * DAY
  await send(
    federation,
    central,
    people.map((identity, index) => orderAt(identity, T0 + (index % 2 ? 49 : 47) * HOUR)),
  )
  expect(await sample(trainingExamples, { ...survey, now: T0 + 2 * DAY - 1 })).toEqual([])
  const examples = await sample(trainingExamples, { ...survey, now: federation.now })
  expect(new Set(examples.map(({ cells, labels }) => `${cells} ${labels}`))).toEqual(new Set(['6 1', '2 0']))
  expect(examples.filter(({ arm }) => arm === 0)).toHaveLength(others.length + 1)
  // With `at_event`, drift looks back as far as training does, and so past these three quiet weeks.
  const atOrder = modelBundle([churn({ at_event: 'shop.order' })], shop)
  const later = { ...survey, bundle: atOrder, model: atOrder.models.get('churn@v1'), now: T0 + 23 * DAY }
  expect((await sample(recentExamples, later)).length).toBeGreaterThan(200)
  // The offer changed nothing.
  const [{ calibration }] = (await run('model train lift')).json.outputs
  expect(calibration.filter(({ predicted }) => Math.abs(predicted) > 0.1)).toEqual([])

  // The erasure gives a candidate, and changes nothing that is live.
  const standing = async () => central.admin('/api/models/churn')
  await expect.poll(async () => (await standing()).candidates[0]?.trained_at).toBe(instant(federation.now))
  const { live, candidates } = await standing()
  expect([live.id, candidates[0].cause]).toEqual([first.id, 'erasure'])
  await expect
    .poll(warningsOf(central))
    .toEqual(expect.arrayContaining(['model_erasures', 'model_candidate']))

  await run('model add', candidates[0].id, folder)
  await federation.publish(central, await readBundleFolder(folder))
  await expect.poll(async () => (await standing()).live.id).toBe(candidates[0].id)
  expect((await run('decision replay --all')).json).toMatchObject({
    identical: others.length + 1,
    different: 0,
  })
  const why = await run('rule why OFFER --event large --subject', subject_id)
  expect(why.json.scores).toEqual(inputs.snapshot.ml)

  writeFileSync(
    join(folder, 'new.json'),
    JSON.stringify({ rule: rule('NEW', 'ml.churn >= 0', { priority: 2 }) }),
  )
  const { json: difference } = await run('rule simulate --limit 1', folder)
  expect(difference.draft).toMatchObject([{ rule_id: 'NEW', scores: { 'churn@v1': expect.any(Number) } }])

  // Only the model needs this purpose, and revoking it takes the scores out of the snapshots.
  await send(
    federation,
    central,
    people.map((identity) => ({ identity, consent: { scoring: false } })),
  )
  expect((await federation.rows('decisions')).filter(({ snapshot }) => snapshot !== null)).toEqual([])
})

const { isMissing, urls } = DATABASES.find(({ name }) => name === 'PostgreSQL')

it.skipIf(isMissing)('drift has one of two replicas train a candidate, and both warn of it', async () => {
  const { federation, central } = await Federation.withCentral({
    bundle: modelBundle([churn()]),
    urls: await urls(),
  })
  const keys = central.ledger.registry.central
  await federation.amend(central, {
    central: { ...keys, peer_keys: [...keys.peer_keys, key('replica').publicKey] },
  })
  const replica = await federation.central({ name: 'replica', peers: [central] })
  const past = (identity, index) =>
    (index % 2 ? [9] : [9, 3]).map((days) => orderAt(identity, T0 - days * DAY))
  await send(
    federation,
    central,
    named(250).flatMap((identity, index) => [grant(identity), ...past(identity, index)]),
  )

  // It learnt from people with up to nine orders.
  await federation.publish(central, modelBundle([churn(), trainedChurn()]))
  await expect.poll(async () => (await federation.rows('model_checks'))[0]?.drift).toBeTruthy()
  federation.now += HOUR
  for (const node of [central, replica])
    await expect.poll(warningsOf(node)).toEqual(['model_drift', 'model_candidate'])
  expect(await replica.admin('/api/models/churn')).toMatchObject({
    live: { source: 'csv' },
    drift: { drifted: ['subject.features.orders@v1'] },
    candidates: [{ cause: 'drift' }],
  })
  const records = await federation.rows('audit_records')
  expect(records.filter(({ body }) => body?.includes('model_trained'))).toHaveLength(1)
})
