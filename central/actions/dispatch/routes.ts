import { type ActionType, MARKER } from '../../../contracts/actions/read.ts'
import type { Bundle } from '../../../contracts/bundle.ts'
import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import type { Problem } from '../../../daemon/role.ts'
import {
  ACTION_COMMANDS,
  ACTION_HANDLERS,
  type ActionCommandName,
  type ActionStatus,
  type ActionView,
  GET_ACTION,
  ISSUE_ACTION,
  LIST_ACTIONS,
  LIST_MARKERS,
} from '../../../protocols/admin/actions.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { type Actor, mayRead } from '../../../protocols/roles.ts'
import { instant } from '../../../protocols/time.ts'
import { requireRecording } from '../../audit/recording.ts'
import { issueManually } from '../../decisions/engine/manual.ts'
import { decisions } from '../../decisions/engine/tables.ts'
import { transactionWithFeatures } from '../../events/features/read-ahead.ts'
import { lockSubjects, REAL } from '../../people/subjects/subjects.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { actionAcks, type OutboxRow, outbox } from '../outbox.ts'
import type { DeliveryWorkerInit } from './delivery-worker.ts'
import { listActions } from './listing.ts'
import { addMarker, markersIn } from './markers.ts'
import { applyOperatorCommand, OPERATOR_COMMANDS } from './operator-commands.ts'
import { haltedChannel } from './preflight.ts'
import { isPulled, targetNameOf } from './queues.ts'

interface RoutesInit extends DeliveryWorkerInit {
  questions: Questions
  bundleInForce(channel: string | undefined): Promise<Bundle>
  recordAuthority(): Promise<void>
  blocker(): Problem | undefined
  restriction(): Problem | undefined
}

const maySee = (actor: Actor, auditClass: string): boolean =>
  mayRead(actor, auditClass) || ACTION_HANDLERS.some((role) => actor.roles.includes(role))

function waitingFor(row: OutboxRow, init: RoutesInit): string {
  if (row.state === 'awaiting_approval') return 'approval'
  if (row.state === 'dead') return 'operator'
  if (!init.mayAct()) return (init.blocker() ?? init.restriction())?.code ?? 'no_peer'
  if (row.state === 'withdrawn') return 'record'
  // A webhook may share a queue with devices. An action that it has already tried stays with the webhook.
  const isTried = targetNameOf(init.targets, row) && (row.claim ?? row.last_error)
  const isForDevice = isPulled(init.targets, row) && !isTried
  if (!isForDevice && !targetNameOf(init.targets, row)) return 'target_unconfigured'
  if (haltedChannel(init)) return 'halted'
  if (isForDevice) return row.ready_at <= init.clock() ? 'device' : 'send_after'
  if (row.due_at <= init.clock()) return 'turn'
  return row.claim ? 'answer' : row.attempts > 0 ? 'retry' : 'send_after'
}

function refuseIf(problem: Problem | undefined): void {
  if (problem) throw new PulseError(problem.code, `central cannot do that now: ${problem.message}`)
}

export function dispatchRoutes(admin: Api, init: RoutesInit): void {
  const { database, clock } = init

  const viewOf = (row: OutboxRow, subject_id: string | undefined, actor: Actor): ActionView => {
    const { decision_id, rule_id, action_type, target, state, attempts, last_error, requested_by } = row
    const isOpen =
      mayRead(actor, row.audit_class) ||
      requested_by === actor.name ||
      (state === 'awaiting_approval' && actor.roles.includes('approve'))
    return {
      ...{ decision_id, rule_id, action_type, target, state, waiting_for: waitingFor(row, init) },
      ...{ attempts, last_error, requested_by, decided_at: instant(row.created_at) },
      due_at: state === 'pending' ? instant(row.due_at) : null,
      ...(isOpen && { subject_id, params: JSON.parse(row.params) }),
    }
  }

  serve(admin, LIST_ACTIONS, async ({ query, actor }) => {
    const { rows, next } = await listActions(database, query)
    const ids = rows.map(({ decision_id }) => [decision_id])
    const made = await database.transaction((tx) =>
      tx.find(decisions, ['decision_id'], ids, { columns: ['decision_id', 'subject_id'] }),
    )
    const subjects = new Map(made.map(({ decision_id, subject_id }) => [decision_id, subject_id]))
    return {
      actions: rows
        .filter((row) => maySee(actor, row.audit_class))
        .map((row) => viewOf(row, subjects.get(row.decision_id), actor)),
      next,
    }
  })

  serve(admin, GET_ACTION, ({ query: { decision_id }, actor }) =>
    database.transaction(async (tx): Promise<ActionStatus> => {
      const [made] = await tx.find(decisions, ['decision_id'], [[decision_id]])
      const [row] = await tx.find(outbox, ['decision_id'], [[decision_id]])
      // A message of a cohort's sync has no decision.
      const known = made?.sandbox === REAL ? made : row
      if (!known || !maySee(actor, known.audit_class))
        throw new PulseError('not_found', `there is no action ${decision_id} that this token may see`)
      const acks = (await tx.find(actionAcks, ['decision_id'], [[decision_id]]))
        .sort((a, b) => a.recorded_at - b.recorded_at)
        .map(({ status, reason, attempts, record_id, recorded_at }) => {
          return { status, reason, attempts, record_id, recorded_at: instant(recorded_at) }
        })
      const ended = { decision_id, rule_id: known.rule_id, action_type: known.action_type, state: 'closed' }
      return { ...(row ? viewOf(row, made?.subject_id, actor) : ended), acks }
    }),
  )

  serve(admin, ISSUE_ACTION, async ({ body: { channel, identity, ...request }, actor }) => {
    const halted = haltedChannel(init)
    requireRecording(init)
    refuseIf(init.restriction())
    refuseIf(halted ? { code: 'halted', message: `${halted} is halted` } : undefined)
    const bundle = await init.bundleInForce(channel)
    await init.recordAuthority()
    const action = bundle.actions.get(request.action)
    if ((action?.target === MARKER) !== (identity === undefined))
      throw new PulseError(
        'malformed',
        `give an identity, unless the action has the target ${MARKER}`,
        'usage',
      )
    if (identity === undefined) {
      const marking = { ...request, actor: actor.name }
      return database.transaction((tx) => addMarker(tx, action as ActionType, marking, clock()))
    }
    const id = (await init.identity.dispatch.find([identity], 'by_hand'))[0]?.subject_id
    return transactionWithFeatures(init, async (tx) => {
      const locked = id && (await lockSubjects(tx, new Map([[id, []]]))).get(id)
      const subject = locked?.find(({ sandbox }) => sandbox === REAL)
      if (!subject) throw new PulseError('not_found', 'central knows no such person')
      const row = await issueManually(tx, bundle, subject, { ...request, actor: actor.name }, clock())
      return viewOf(row, subject.id, actor)
    })
  })

  serve(admin, LIST_MARKERS, async () => ({
    markers: await database.transaction(markersIn),
  }))

  for (const name of Object.keys(ACTION_COMMANDS) as ActionCommandName[]) {
    serve(admin, ACTION_COMMANDS[name], async ({ body: { decision_ids, reason }, actor }) => {
      // Until a recovery has run, a restored outbox can be read but not changed.
      requireRecording(init)
      const author = { actor: actor.name, reason }
      const changed = await database.transaction((tx) =>
        applyOperatorCommand(tx, OPERATOR_COMMANDS[name], decision_ids, author, clock()),
      )
      return { count: changed.length }
    })
  }
}
