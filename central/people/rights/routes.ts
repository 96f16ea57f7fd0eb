import { Readable } from 'node:stream'
import { serve } from '../../../daemon/admin/serve.ts'
import type { Api } from '../../../daemon/http/server.ts'
import {
  ERASE_SUBJECT,
  EXPORT_SUBJECT,
  GET_CONSENT,
  GET_TIMELINE,
  LIST_ERASURES,
  MERGE_SUBJECTS,
  WITHDRAW_CONSENT,
} from '../../../protocols/admin/rights.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { SubjectId } from '../identity/identifiers.ts'
import { showConsent, withdrawConsent } from './consent.ts'
import type { Eraser } from './eraser.ts'
import { exportText } from './export.ts'
import { type MergingContext, mergeByHand } from './merge.ts'
import { latestErasures } from './register.ts'
import { timelineOf } from './timeline.ts'

export function rightsRoutes(admin: Api, rights: MergingContext, eraser: Eraser): void {
  serve(admin, ERASE_SUBJECT, ({ body, actor }) => {
    requireRecording(rights)
    return eraser.erase(body.identity, actor.name, body.wait)
  })
  serve(admin, MERGE_SUBJECTS, ({ body, actor }) => {
    requireRecording(rights)
    return mergeByHand(rights, body, actor.name)
  })
  serve(admin, LIST_ERASURES, async () => ({ erasures: await rights.database.transaction(latestErasures) }))
  serve(admin, GET_TIMELINE, ({ body, actor }, _reply, { signal }) => {
    requireRecording(rights)
    return timelineOf(rights, body.subject as SubjectId, actor, signal)
  })
  serve(admin, EXPORT_SUBJECT, async ({ body, actor }, reply, waiter) => {
    requireRecording(rights)
    const parts = exportText(rights, body.identity, actor.name, waiter)
    // A refusal must come before the response has begun.
    const { value: first } = await parts.next()
    const text = Readable.from(parts, { objectMode: false })
    text.unshift(first)
    reply.type('application/json; charset=utf-8')
    return text
  })
  serve(admin, GET_CONSENT, ({ body, actor }) => {
    requireRecording(rights)
    return showConsent(rights, body.identity, actor.name)
  })
  serve(admin, WITHDRAW_CONSENT, ({ body, actor }, _reply, { signal }) => {
    requireRecording(rights)
    return withdrawConsent(rights, body, actor.name, signal)
  })
}
