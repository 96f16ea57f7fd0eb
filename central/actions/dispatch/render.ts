import type { Bundle } from '../../../contracts/bundle.ts'
import { TEMPLATE_PARAM } from '../../../contracts/documents/value-schemas.ts'
import { type Rendered, render } from '../../../contracts/templates/render.ts'
import type { Template } from '../../../contracts/templates/template.ts'
import type { Id } from '../../../protocols/canonical.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Core } from '../../core.ts'
import { transactionWithFeatures } from '../../events/features/read-ahead.ts'
import { featuresAt } from '../../events/features/store.ts'
import { lockByKeys } from '../../people/subjects/subjects.ts'
import type { DeliveryResult } from './adapter.ts'
import type { LockedAction } from './changes.ts'
import { type PrintableProfile, printableProfiles, profileNamesOf } from './profiles.ts'

export type RenderFailure = Exclude<DeliveryResult, { status: 'success' }>

/** An action's template, with all the data that it may read. */
export interface PreparedTemplate {
  template: Template
  render(unsubscribeUrl?: string): Rendered | RenderFailure
}

export type RenderSources = Pick<
  Core,
  'database' | 'questions' | 'channels' | 'bundleOf' | 'bundleNamed' | 'identity' | 'clock'
>

/**
 * Prepares an action's template. It comes from the bundle under which the action was decided, because the
 * parameters were checked against that bundle. `dimensions` and `profile` are the person's, without the
 * values that lack consent.
 */
export function prepareTemplate(
  { row }: LockedAction,
  bundle: Bundle | undefined,
  medium: Template['medium'],
  dimensions: Record<string, unknown>,
  profile: PrintableProfile | undefined,
): PreparedTemplate | RenderFailure {
  if (!bundle) return { status: 'retry', reason: 'bundle_missing' }
  const params = JSON.parse(row.params)
  const template = bundle.templates.get(params[TEMPLATE_PARAM])
  if (template?.action !== row.action_type) return { status: 'rejected', reason: 'unknown_template' }
  if (template.medium !== medium) return { status: 'rejected', reason: 'wrong_medium' }
  return {
    template,
    render(unsubscribeUrl) {
      try {
        return render(template, { params, subject: dimensions, profile, now: row.ready_at, unsubscribeUrl })
      } catch (error) {
        if (error instanceof PulseError) return { status: 'rejected', reason: error.code }
        throw error
      }
    },
  }
}

/** Prepares the templates for a round. It reads people's current dimensions and profiles, in its own transactions. */
export async function prepareTemplates(
  { database, questions, channels, bundleOf, bundleNamed, identity, clock }: RenderSources,
  round: LockedAction[],
  medium: Template['medium'],
): Promise<(locked: LockedAction) => PreparedTemplate | RenderFailure> {
  const inForce = (await Promise.all(channels.map((name) => bundleOf(name, clock())))).flatMap(
    (each) => each ?? [],
  )
  const templates = new Map<LockedAction, PreparedTemplate | RenderFailure>()
  for (const id of new Set(round.map(({ row }) => row.contract_id as Id))) {
    const group = round.filter(({ row }) => row.contract_id === id)
    const bundle = await bundleNamed(id)
    // Features are stored under a bundle in force, and reading them under an older one would rebuild them.
    const layer = inForce.find((each) => each.id === id) ?? inForce[0]
    const snapshots = await transactionWithFeatures({ database, questions }, async (tx) => {
      const subjects = await lockByKeys(
        tx,
        group.map(({ row }) => row.subject),
      )
      return layer ? featuresAt(tx, layer, [...subjects.values()], clock()) : []
    })
    const present = group.flatMap((locked) => {
      const snapshot = snapshots.find(({ of }) => of.key === locked.row.subject)
      return snapshot
        ? { locked, snapshot, subject: snapshot.of, names: profileNamesOf(locked.row, bundle) }
        : []
    })
    const profiles = await printableProfiles(identity.dispatch, present, inForce, medium)
    for (const [at, { locked, snapshot }] of present.entries())
      templates.set(locked, prepareTemplate(locked, bundle, medium, snapshot.subject, profiles[at]))
  }
  return (locked) => templates.get(locked) ?? { status: 'retry', reason: 'subject_gone' }
}
