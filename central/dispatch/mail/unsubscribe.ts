import { randomUUID } from 'node:crypto'
import * as z from 'zod'
import type { Api } from '../../../daemon/http.ts'
import { isLoopback } from '../../../daemon/listener.ts'
import { messageOf } from '../../../protocols/errors.ts'
import { DAY, MINUTE } from '../../../protocols/time.ts'
import type { Core } from '../../core.ts'
import type { Pseudonym } from '../../identity/names.ts'
import { lockSubjects, REAL } from '../../subjects/subjects.ts'
import type { Held } from '../changes.ts'
import type { SmtpConfig } from '../config.ts'
import { showPage } from './pages.ts'

// One-click unsubscribe, by RFC 8058.

const PATH = '/unsubscribe'
/** What a link's sealed text begins with, before the purpose. */
const INTENT = 'unsubscribe/1 '
export const MAX_FORM_BYTES = 4096

const Token = z.string().regex(/^[\w-]{1,1024}$/)
/** Mail programs add parameters of their own, and a person with a broken link is owed a page and not JSON. */
const Query = z.object({ t: Token.optional().catch(undefined) })

type LinkSources = Pick<Core, 'config' | 'identity' | 'publicUrl'>

/** The listener's own address does not count: it says where central listens, and not how people reach it. */
export function linksWork({ loopback_links }: SmtpConfig, { config, publicUrl }: LinkSources): boolean {
  const { protocol, hostname } = new URL(publicUrl)
  return isLoopback(hostname) ? loopback_links : protocol === 'https:' && config.public_url !== undefined
}

/** For each action that needs a purpose, a link that revokes it. */
export async function unsubscribeLinks(
  { identity, publicUrl }: LinkSources,
  round: Held[],
  reason: string,
): Promise<Map<Held, string | undefined>> {
  const revocable = round.filter(({ row }) => row.purpose)
  const tokens = await identity.dispatch.sealLinks(
    revocable.map(({ row, subject }) => ({ subject: subject.id, text: INTENT + row.purpose })),
    reason,
  )
  const { origin, pathname } = new URL(publicUrl)
  const base = `${origin}${pathname.replace(/\/$/, '')}${PATH}?t=`
  return new Map(revocable.map((held, at) => [held, tokens[at] ? base + tokens[at] : undefined]))
}

type RouteSources = Pick<Core, 'database' | 'identity' | 'submit' | 'blocker' | 'clock' | 'log'>

/**
 * An old link must also undo a new grant, so each click is a revocation of its own. While nothing is granted, the
 * clicks of a minute count as one, and so cannot fill the journal. For someone erased those of a day
 * do, since each stays in their tombstone.
 */
async function changeIdFor(
  { database, clock }: RouteSources,
  person: Pseudonym | null,
  purpose: string,
): Promise<string> {
  if (!person) return `unsubscribe:day:${Math.floor(clock() / DAY)}`
  const id = person.subject_id
  const held = await database.transaction((tx) => lockSubjects(tx, new Map([[id, []]])))
  const consent = held.get(id)?.find(({ sandbox }) => sandbox === REAL)?.consent
  const holds = consent?.holds({ name: purpose, defaultGranted: true, legalBasis: 'consent' })
  return `unsubscribe:${holds ? randomUUID() : Math.floor(clock() / MINUTE)}`
}

/** False for a link that is not ours. Someone erased revokes too, in case a grant of theirs is still to come. */
async function unsubscribe(core: RouteSources, token: string): Promise<boolean> {
  const blocked = core.blocker()
  if (blocked) throw new Error(blocked.message)
  const [link] = await core.identity.links.openLinks([token])
  if (!link?.text.startsWith(INTENT)) return false
  const purpose = link.text.slice(INTENT.length)
  const change_id = await changeIdFor(core, link.pseudonym, purpose)
  const items = [{ consent: { [purpose]: false }, change_id }]
  const [result] = await core.submit({ person: link.handle, source: 'unsubscribe', items })
  if (result?.reason === 'malformed') throw new Error(result.detail)
  return true
}

export function unsubscribeRoutes(server: Api, core: RouteSources): void {
  server.register(async (scope: Api) => {
    // The form comes in either encoding, and says nothing that the POST does not.
    scope.removeAllContentTypeParsers()
    scope.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, _body, done) => done(null))

    scope.get(
      PATH,
      { schema: { summary: 'Show the page that asks whether to unsubscribe', querystring: Query } },
      ({ query }, reply) => showPage(reply, query.t ? 'question' : 'unknown'),
    )
    scope.post(
      PATH,
      {
        bodyLimit: MAX_FORM_BYTES,
        schema: { summary: "Revoke the purpose of a mail's link", querystring: Query },
      },
      async ({ query }, reply) => {
        try {
          return showPage(reply, query.t && (await unsubscribe(core, query.t)) ? 'done' : 'unknown')
        } catch (error) {
          core.log.warn({ error: messageOf(error) }, 'cannot take an unsubscribe')
          return showPage(reply.header('retry-after', 60), 'later')
        }
      },
    )
  })
}
