import { randomInt } from 'node:crypto'
import { pipeline, Readable } from 'node:stream'
import type { FastifyReply } from 'fastify'
import { type ParsedRequest, serve } from '../../../daemon/admin/serve.ts'
import { JsonLines, toJsonLine } from '../../../daemon/http/json-lines.ts'
import { suggestion } from '../../../policy/catalog.ts'
import {
  type CohortMember,
  EXPORT_ROWS,
  IDENTIFY_MEMBERS,
  LIST_MEMBERS,
  type StreamNotice,
} from '../../../protocols/admin/exports.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import { Job } from '../../../protocols/runtime/job.ts'
import { asWritten } from '../../../protocols/telemetry/ids.ts'
import { MINUTE } from '../../../protocols/time.ts'
import { cohortNamed } from '../../actions/cohorts/membership.ts'
import { appendRecords } from '../../audit/log.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { Capability, Core } from '../../core.ts'
import type { SubjectId } from '../../people/identity/identifiers.ts'
import { rightsEntry } from '../../people/rights/context.ts'
import { planExport, prune } from './cursors.ts'
import { EXPORT_DECISIONS } from './decisions.ts'
import { EXPORT_EVENTS } from './events.ts'
import { FIND_MEMBERS } from './members.ts'

/**
 * Streams whole lines of text, no faster than the caller reads them. Progress goes between them, which also keeps a
 * quiet connection open. A failure becomes the last line, since the status has been sent by then.
 */
function streamOf<Line>(
  reply: FastifyReply,
  texts: (onProgress: (progress: Progress) => void) => AsyncIterable<string>,
): JsonLines<Line | StreamNotice> {
  const lines = new JsonLines<Line | StreamNotice>()
  async function* all(): AsyncGenerator<string> {
    try {
      yield* texts((progress) => {
        if (lines.writable && !lines.writableNeedDrain) lines.send({ op: 'progress', ...progress })
      })
    } catch (cause) {
      yield toJsonLine({ op: 'failure', ...reply.server.describeFailure(cause, reply.request).error })
    }
  }
  return pipeline(Readable.from(all(), { highWaterMark: 1 }), lines, () => {})
}

const [POOL, DRAWN] = [10_000, 500]

/**
 * Yields the members in random pages, drawn from a pool of the latest. If identities came in the order of the list of
 * pseudonyms, the caller could join the two, and tie every exported event of these people to them.
 */
async function* shuffled(
  pages: AsyncIterable<{ members: SubjectId[] }>,
): AsyncGenerator<{ members: SubjectId[] }> {
  const pool: SubjectId[] = []
  const draw = () => ({
    members: Array.from({ length: Math.min(DRAWN, pool.length) }, () =>
      pool.splice(randomInt(pool.length), 1),
    ).flat(),
  })
  for await (const { members } of pages) {
    pool.push(...members)
    while (pool.length > POOL) yield draw()
  }
  while (pool.length > 0) yield draw()
}

async function identitiesOf({ identity }: Core, members: SubjectId[]): Promise<CohortMember[]> {
  return (await identity.dispatch.resolve(members, 'cohort_members')).sort().flatMap((each) => {
    const written = each === null ? [] : asWritten(each)
    return typeof written === 'string' ? { identity: written } : written
  })
}

async function listMembers(
  core: Core,
  { params: { cohort }, body, actor }: ParsedRequest<typeof LIST_MEMBERS | typeof IDENTIFY_MEMBERS>,
  reply: FastifyReply,
  signal: AbortSignal,
) {
  const { database, questions, clock } = core
  const { channel, purpose } = body
  const reason = 'reason' in body ? body.reason : undefined
  const bundle = await core.bundleInForce(channel)
  cohortNamed(bundle, cohort)
  if (purpose !== undefined && !bundle.purposes.has(purpose)) {
    const hint = suggestion(purpose, [...bundle.purposes.keys()])
    throw new PulseError('not_found', `the bundle in force has no purpose ${purpose}${hint}`)
  }
  requireRecording(core)
  const details = { cohort, contract_id: bundle.id, purpose, reason, actor: actor.name }
  const entry = rightsEntry(reason ? 'cohort.identified' : 'cohort.listed', clock(), details)
  await database.transaction((tx) => appendRecords(tx, [entry]))

  return streamOf<never>(reply, async function* (onProgress) {
    const input = { bundle, cohort, purpose, now: clock() }
    let count = 0
    const pages = questions.stream(FIND_MEMBERS, input, { signal, onProgress })
    for await (const { members } of reason ? shuffled(pages) : pages) {
      const found = reason ? await identitiesOf(core, members) : members.map((subject_id) => ({ subject_id }))
      count += found.length
      yield found.map((member) => toJsonLine({ op: 'member', ...member })).join('')
    }
    yield toJsonLine({ op: 'count', members: count })
  })
}

export function exportsCapability(core: Core): Capability {
  const { database, questions, channels, blocker, clock, log } = core
  const pruning = new Job(
    async () => (!blocker() && (await prune(database, clock())) ? 0 : MINUTE),
    (error) => log.error({ error: messageOf(error) }, 'cannot delete old cursors'),
    MINUTE,
  )
  return {
    adminRoutes(admin) {
      serve(admin, EXPORT_ROWS, async ({ params: { kind }, body, actor }, reply, { signal }) => {
        // Without its bundle, it would not be known which fields of a channel's events are personal.
        const used = channels.filter((channel) => core.peer.ledger.channel(channel, clock()).inForce)
        const bundles = kind === 'events' ? await Promise.all(used.map(core.bundleInForce)) : []
        const plan = await planExport(core, { kind, from: body.cursor, actor: actor.name }, bundles, signal)
        const input = { plan, ...Object.fromEntries(bundles.map((each, at) => [`bundle${at}`, each])) }
        return streamOf<never>(reply, async function* (onProgress) {
          const question = kind === 'events' ? EXPORT_EVENTS : EXPORT_DECISIONS
          for await (const { text } of questions.stream(question, input, { signal, onProgress })) yield text
        })
      })
      for (const operation of [LIST_MEMBERS, IDENTIFY_MEMBERS])
        serve(admin, operation, (request, reply, { signal }) => listMembers(core, request, reply, signal))
    },
    start: () => pruning.wake(),
    stop: () => pruning.stop(),
  }
}
