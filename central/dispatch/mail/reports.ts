import * as z from 'zod'
import type { Api } from '../../../daemon/http.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { parseJson } from '../../../protocols/parse.ts'
import { Email } from '../../../protocols/telemetry/batch.ts'
import { appendRecords, metaEntry } from '../../audit/log.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Core } from '../../core.ts'
import { decisions } from '../../decisions/tables.ts'
import type { SubjectId } from '../../identity/names.ts'
import { lockByKeys, REAL } from '../../subjects/subjects.ts'
import { suppressingReports } from '../tables.ts'
import { readWebhookKey } from '../webhook.ts'

export const MAX_REPORT_BYTES = 64 * 1024

/** A provider may say more, and that is dropped unread. */
const Report = z.object({
  type: z.enum(['email.delivered', 'email.bounced', 'email.complained']),
  data: z.object({
    message_id: z.string().max(998),
    /** Where the mail went. The person may have another address by now, which must not suffer for it. */
    recipient: Email,
    bounce_reason: z.enum(['hard', 'soft']).default('hard'),
  }),
})
type Report = z.infer<typeof Report>

type Sources = Pick<Core, 'dir' | 'config' | 'database' | 'identity' | 'submit' | 'clock' | 'blocker'>

/** Suppression comes first: it needs no contract, and so holds in a halt and for someone since erased. */
async function take(
  { database, identity, submit }: Sources,
  { type, data }: Report,
  target: string,
): Promise<string> {
  const { message_id, recipient, bounce_reason } = data
  const decision_id = /^\s*<?([0-9A-Z]{26})@/i.exec(message_id)?.[1]?.toUpperCase() ?? ''
  const isBounce = type === 'email.bounced'
  const reason =
    type === 'email.complained' ? 'complaint' : isBounce && bounce_reason === 'hard' ? 'bounce' : undefined
  const { made, isRepeat } = await database.transaction(async (tx) => {
    const [made] = await tx.find(decisions, ['decision_id', 'sandbox'], [[decision_id, REAL]], {
      columns: ['subject', 'subject_id'],
    })
    const earlier = await tx.find(suppressingReports, ['decision_id', 'type'], [[decision_id, type]])
    return { made, isRepeat: earlier.length > 0 }
  })

  const suppresses = reason && !isRepeat
  if (suppresses) await identity.dispatch.suppress([{ address: recipient, reason }], target)
  if (!made) return 'unknown_message'
  if (suppresses)
    await database.transaction(async (tx) => {
      if ((await lockByKeys(tx, [made.subject])).has(made.subject))
        await tx.insert(suppressingReports, [{ decision_id, type, subject: made.subject }], 'keep')
    })

  const fields = { decision_id, ...(isBounce && { bounce_reason }) }
  const items = [{ event_type: type, event_id: [type, ...Object.values(fields)].join(':'), fields }]
  const [result] = await submit({ subject: made.subject_id as SubjectId, source: 'central', items })
  return result?.reason ?? (result?.status as string)
}

export function reportRoutes(server: Api, core: Sources): void {
  server.register(async (scope: Api) => {
    scope.removeAllContentTypeParsers()
    scope.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
      done(null, body),
    )
    const schema = {
      summary: 'Report a delivery, a bounce or a complaint, signed as a Standard Webhook',
      params: z.object({ target: z.string() }),
      signedBody: Report,
    }
    scope.post('/api/mail/:target/reports', { bodyLimit: MAX_REPORT_BYTES, schema }, async (request) => {
      const { target } = request.params
      const config = core.config.targets[target]
      if (config?.type !== 'smtp' || !config.report_secret)
        throw new PulseError('not_found', 'no mail target of that name has a report_secret')
      const key = await readWebhookKey(config.report_secret, core.dir)
      const body = (request.body ?? Buffer.alloc(0)) as Buffer
      try {
        key.verify(body, request.headers as Record<string, string>, { jsonParse: false })
      } catch {
        throw new PulseError('bad_signature', "the report's signature is missing, wrong or too old")
      }
      return { status: await take(core, parseJson(Report, body, 'the report'), target) }
    })
  })
}

export function suppressionRoutes(admin: Api, { database, identity, clock, blocker }: Sources): void {
  const schema = {
    summary: 'Let mail go again to an address that bounced or complained',
    roles: ['operate' as const],
    body: z.strictObject({ address: Email }),
    recorded: 'by_route' as const,
  }
  admin.post('/api/mail/unsuppress', { schema }, async ({ body: { address }, actor }) => {
    requireRecording({ blocker })
    const [owners = []] = await identity.dispatch.ownersOf([address], 'unsuppress')
    const subject_ids = owners.map(({ subject_id }) => subject_id)
    const entry = metaEntry('suppression_lifted', clock(), { actor: actor.name, subject_ids })
    await database.transaction((tx) => appendRecords(tx, [entry]))
    await identity.dispatch.suppress([{ address, reason: null }], 'unsuppress')
    return { subject_ids }
  })
}
