import { pipeline, Readable } from 'node:stream'
import { type Bundle, rulesOf } from '../../../contracts/bundle.ts'
import { loadBundle } from '../../../contracts/compile.ts'
import { serve } from '../../../daemon/admin/serve.ts'
import { JsonLines, toJsonLine } from '../../../daemon/http/json-lines.ts'
import type { Api } from '../../../daemon/http/server.ts'
import type { Problem } from '../../../daemon/role.ts'
import { suggestion } from '../../../policy/catalog.ts'
import type { Rule } from '../../../policy/decide.ts'
import { TAIL } from '../../../protocols/admin/events.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import {
  EXPLAIN_RULES,
  LIST_RULES,
  PAUSE_RULE,
  RESUME_RULE,
  SIMULATE_RULES,
  type SimulationLine,
} from '../../../protocols/admin/rules.ts'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { type Id, idOfBytes } from '../../../protocols/canonical.ts'
import { PulseError } from '../../../protocols/errors.ts'
import type { Clock } from '../../../protocols/time.ts'
import { requireRecording } from '../../audit/recording.ts'
import type { IdentityClients } from '../../people/identity/callers.ts'
import type { Database } from '../../storage/db/database.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { setPause } from '../engine/pauses.ts'
import type { TailFeed } from '../engine/tail-feed.ts'
import { analysisRoutes } from './analysis.ts'
import { SIMULATION, type SimulationPiece } from './simulate.ts'
import { ruleStats } from './stats.ts'
import { tail } from './tail.ts'
import { explainFired, RULE_EXPLANATIONS } from './why.ts'

// An identity comes in a body, never in a URL, where proxies would log it.

interface AuthoringInit {
  database: Database
  questions: Questions
  identity: Pick<IdentityClients, 'admin'>
  feed: TailFeed
  /** The bundle in force on a channel that central acts on, by default its first. */
  bundleInForce(channel: string | undefined): Promise<Bundle>
  bundleNamed(id: Id): Promise<Bundle | undefined>
  blocker(): Problem | undefined
  /** Called once a pause or its end is committed. */
  onPause(): void
  clock: Clock
}

function ruleNamed(bundle: Bundle, id: string): Rule {
  const all = rulesOf(bundle)
  const rule = all.find((each) => each.id === id)
  if (rule) return rule
  const ids = all.map((each) => each.id)
  throw new PulseError('not_found', `there is no rule ${id}${suggestion(id, ids)}`)
}

function centralRule(bundle: Bundle, id: string): Rule {
  const rule = ruleNamed(bundle, id)
  if (rule.runtime === 'central') return rule
  throw new PulseError('other_runtime', `${id} has the runtime ${rule.runtime}, so central does not run it`)
}

async function* linesOf(pieces: AsyncIterable<SimulationPiece>): AsyncGenerator<string> {
  for await (const { differences, summary, after } of pieces)
    yield [...differences, ...(after === undefined ? [summary] : [])].map(toJsonLine).join('')
}

export function authoringRoutes(admin: Api, init: AuthoringInit): void {
  const { database, questions, feed, bundleInForce, bundleNamed, clock } = init
  analysisRoutes(admin)

  serve(admin, TAIL, () => tail(feed))

  serve(admin, LIST_RULES, async ({ query }) => {
    const bundle = await bundleInForce(query.channel)
    return { rules: await database.transaction((tx) => ruleStats(tx, bundle)) }
  })

  for (const operation of [PAUSE_RULE, RESUME_RULE]) {
    serve(admin, operation, async ({ body, actor }) => {
      const { channel, rule: rule_id, reason } = body
      const isPaused = operation === PAUSE_RULE
      requireRecording(init)
      if (isPaused) ruleNamed(await bundleInForce(channel), rule_id)
      await database.transaction((tx) =>
        setPause(tx, { rule_id, reason, isPaused, actor: actor.name }, clock()),
      )
      init.onPause()
      return { rule_id, paused: isPaused }
    })
  }

  serve(admin, EXPLAIN_RULES, async ({ body }, _reply, waiter) => {
    const { channel, rule, identity, subject: named, event_id: eventId } = body
    const bundle = await bundleInForce(channel)
    const rules = rule ? [centralRule(bundle, rule)] : bundle.rules.all
    const subjectId = identity ? (await init.identity.admin.find([identity], 'why'))[0]?.subject_id : named
    const query = { bundle, subjectId, ruleIds: rules.map(({ id }) => id), eventId, now: clock() }
    const found = await questions.ask(RULE_EXPLANATIONS, query, waiter)
    const explained = found.rules.map(async (each) =>
      'decision' in each ? explainFired(each, await bundleNamed(each.decision.contract_id as Id)) : each,
    )
    return { ...found, rules: await Promise.all(explained) }
  })

  serve(admin, SIMULATE_RULES, async ({ body }, _reply, { signal }) => {
    const { channel, bundle, artifacts, limit } = body
    const draft = loadBundle(bundle, new Map(artifacts.map(toUtf8).map((bytes) => [idOfBytes(bytes), bytes])))
    const query = { current: await bundleInForce(channel), draft, now: clock(), limit }
    const lines = new JsonLines<SimulationLine>()
    const onProgress = ({ done, total }: Progress): void => {
      if (!lines.writableNeedDrain) lines.send({ kind: 'progress', done, total })
    }
    const pieces = questions.stream(SIMULATION, query, { signal, onProgress })
    // A failure destroys `lines`, and the server then reports it.
    return pipeline(Readable.from(linesOf(pieces), { highWaterMark: 0 }), lines, () => {})
  })
}
