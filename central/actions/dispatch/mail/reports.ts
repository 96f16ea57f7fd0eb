import { createHash, timingSafeEqual } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import * as z from 'zod'
import { serve } from '../../../../daemon/admin/serve.ts'
import { jsonResponse } from '../../../../daemon/http/openapi.ts'
import type { Api } from '../../../../daemon/http/server.ts'
import type { SecretRef } from '../../../../daemon/secrets.ts'
import { readSecret } from '../../../../daemon/secrets.ts'
import { UNSUPPRESS_ADDRESS } from '../../../../protocols/admin/actions.ts'
import { PulseError } from '../../../../protocols/errors.ts'
import { appendRecords, metaEntry } from '../../../audit/log.ts'
import { requireRecording } from '../../../audit/recording.ts'
import type { Core } from '../../../core.ts'
import { decisions } from '../../../decisions/engine/tables.ts'
import type { SubjectId } from '../../../people/identity/identifiers.ts'
import { lockByKeys, REAL } from '../../../people/subjects/subjects.ts'
import { suppressingReports } from '../tables.ts'
import { readWebhookKey } from '../webhook.ts'
import { decisionIdsFor } from './message-ids.ts'
import { type MailReport, OwnReport, readReport } from './report-formats.ts'

export const MAX_REPORT_BYTES = 64 * 1024

type Sources = Pick<Core, 'dir' | 'config' | 'database' | 'identity' | 'submit' | 'clock' | 'blocker' | 'log'>

/** Suppression comes first: it needs no contract, and so holds in a halt and for someone since erased. */
async function take(
  { database, identity, submit }: Sources,
  { type, ids, recipients, isHard }: MailReport,
  target: string,
): Promise<string> {
  const isBounce = type === 'email.bounced'
  const reason = type === 'email.complained' ? 'complaint' : isBounce && isHard ? 'bounce' : undefined
  const { made, isRepeat } = await database.transaction(async (tx) => {
    const candidates = (await decisionIdsFor(tx, ids)).map((id) => [id, REAL])
    const [made] = await tx.find(decisions, ['decision_id', 'sandbox'], candidates, {
      columns: ['decision_id', 'subject', 'subject_id'],
    })
    const earlier = await tx.find(
      suppressingReports,
      ['decision_id', 'type'],
      made ? [[made.decision_id, type]] : [],
    )
    return { made, isRepeat: earlier.length > 0 }
  })

  const suppresses = reason && !isRepeat
  if (suppresses)
    await identity.dispatch.suppress(
      recipients.map((address) => ({ address, reason })),
      target,
    )
  if (!made) return 'unknown_message'
  const { decision_id } = made
  if (suppresses)
    await database.transaction(async (tx) => {
      if ((await lockByKeys(tx, [made.subject])).has(made.subject))
        await tx.insert(suppressingReports, [{ decision_id, type, subject: made.subject }], 'keep')
    })

  const fields = { decision_id, ...(isBounce && { bounce_reason: isHard ? 'hard' : 'soft' }) }
  const items = [{ event_type: type, event_id: [type, ...Object.values(fields)].join(':'), fields }]
  const [result] = await submit({ subject: made.subject_id as SubjectId, source: 'central', items })
  return result?.reason ?? (result?.status as string)
}

const sha256 = (text: string): Buffer => createHash('sha256').update(text).digest()

/** Resend signs as a Standard Webhook under Svix's header names. Postmark and Amazon SNS can give a password instead. */
async function isAuthentic(
  secret: SecretRef,
  dir: string,
  headers: IncomingHttpHeaders,
  body: Buffer,
): Promise<boolean> {
  const key = await readWebhookKey(secret, dir)
  const signed = ['id', 'timestamp', 'signature'].map((name) => [
    `webhook-${name}`,
    headers[`webhook-${name}`] ?? headers[`svix-${name}`],
  ])
  try {
    key.verify(body, Object.fromEntries(signed), { jsonParse: false })
    return true
  } catch {
    const login = Buffer.from(
      /^Basic (.*)/i.exec(headers.authorization ?? '')?.[1] ?? '',
      'base64',
    ).toString()
    return timingSafeEqual(sha256(login.slice(login.indexOf(':') + 1)), sha256(await readSecret(secret, dir)))
  }
}

export function reportRoutes(server: Api, core: Sources): void {
  server.register(async (scope: Api) => {
    scope.removeAllContentTypeParsers()
    // Amazon SNS calls its JSON plain text.
    scope.addContentTypeParser(
      ['application/json', 'text/plain'],
      { parseAs: 'buffer' },
      (_request, body, done) => done(null, body),
    )
    const schema = {
      summary:
        "Report a delivery, a bounce or a complaint, in Pulse's format or that of Amazon SES, Postmark or Resend",
      params: z.object({ target: z.string() }),
      signedBody: OwnReport,
      responses: { 200: jsonResponse('What became of the report.', z.object({ status: z.string() })) },
    }
    scope.post(
      '/api/mail/:target/reports',
      { bodyLimit: MAX_REPORT_BYTES, schema },
      async (request, reply) => {
        const { target } = request.params
        const config = core.config.targets[target]
        if (config?.type !== 'smtp' || !config.report_secret)
          throw new PulseError('not_found', 'no mail target of that name has a report_secret')
        const body = (request.body ?? Buffer.alloc(0)) as Buffer
        if (!(await isAuthentic(config.report_secret, core.dir, request.headers, body))) {
          // Amazon SNS gives its password only after this challenge.
          reply.header('www-authenticate', 'Basic realm="mail reports"')
          throw new PulseError(
            'bad_signature',
            "the report's signature or password is missing, wrong or too old",
          )
        }
        const report = readReport(body)
        if (report && 'type' in report) return { status: await take(core, report, target) }
        if (report)
          core.log.warn(
            { target, url: report.confirmUrl },
            'open this address to let Amazon SNS send reports',
          )
        return { status: 'ignored' }
      },
    )
  })
}

export function suppressionRoutes(admin: Api, { database, identity, clock, blocker }: Sources): void {
  serve(admin, UNSUPPRESS_ADDRESS, async ({ body: { address, purpose }, actor }) => {
    requireRecording({ blocker })
    const [owners = []] = await identity.dispatch.ownersOf([address], 'unsuppress')
    const subject_ids = owners.map(({ subject_id }) => subject_id)
    const entry = metaEntry('suppression_lifted', clock(), {
      actor: actor.name,
      subject_ids,
      ...(purpose && { purpose }),
    })
    await database.transaction((tx) => appendRecords(tx, [entry]))
    const optIn = purpose && { address, purpose, change: 'in' as const, at: clock(), subject: null }
    await identity.dispatch.suppress([optIn || { address, reason: null }], 'unsuppress')
    return { subject_ids }
  })
}
