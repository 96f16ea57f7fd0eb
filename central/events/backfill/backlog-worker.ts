import type { Bundle } from '../../../contracts/bundle.ts'
import type { Problem } from '../../../daemon/role.ts'
import type { Id } from '../../../protocols/canonical.ts'
import { DecisionTimings, issueDecisions } from '../../decisions/engine/issue.ts'
import type { BackgroundContext } from '../../decisions/engine/scheduler.ts'
import { decisionTailEvent, type TailFeed } from '../../decisions/engine/tail-feed.ts'
import { lockByKeys, REAL, readByKeys } from '../../people/subjects/subjects.ts'
import type { Questions } from '../../storage/questions/questions.ts'
import { type Backlog, backlogs } from '../features/backlog.ts'
import { NO_LAYER } from '../features/running.ts'
import { readFeatures } from '../features/store.ts'
import { BUILD_BACKLOGS, storeTotals } from './build.ts'
import { catchUp } from './catch-up.ts'
import { finishRevocation } from './revocations.ts'

const PAGE = 200

export interface BackfillContext extends BackgroundContext {
  questions: Questions
  bundleNamed(id: Id): Promise<Bundle | undefined>
  blocker(): Problem | undefined
  recordAuthority(): Promise<void>
  feed: TailFeed
  metrics: { lateTriggers: { note(byRule: DecisionTimings['late']): void } }
}

/** Subjects of one sandbox, whose next events came under one bundle or who have none waiting. */
interface Alike {
  sandbox: string
  bundleId: Id | undefined
  keys: number[]
  unbuilt: number[]
}

const nextBundleOf = ({ bundles }: Backlog): Id | undefined => bundles[0]?.[1]

/** Works off backlogs: it deletes what was revoked, builds the totals, and counts and decides the waiting events. */
export class BacklogWorker {
  /** The subjects take turns, so that one whose work is long or fails holds up no other. */
  #after = 0
  /** The revocations that are being finished, by their ids. */
  readonly #deletions = new Map<string, AsyncGenerator<void, void>>()

  constructor(private readonly init: BackfillContext) {}

  /** Takes the next subjects one step further. Returns whether there is more that can be done now. */
  async runRound(signal: AbortSignal): Promise<boolean> {
    const after = this.#after
    const page = await this.init.database.transaction(async (tx) => {
      const all = tx.on(backlogs).selectFrom('backlogs').select('subject').where('subject', '>', after)
      const keys = (await all.orderBy('subject').limit(PAGE).execute()).map(({ subject }) => subject)
      return { keys, subjects: await readByKeys(tx, keys), loaded: await readFeatures(tx, NO_LAYER, keys) }
    })
    this.#after = page.keys[PAGE - 1] ?? 0
    if (after === 0 && page.keys.length === 0) this.#deletions.clear()

    await this.#dropStale(page.keys.filter((key) => !page.loaded.get(key)?.backlog))

    let hasMore = this.#after > 0
    const groups = new Map<string, Alike>()
    for (const { key, sandbox } of page.subjects.values()) {
      const backlog = page.loaded.get(key)?.backlog
      if (!backlog) continue
      if (await this.#deleteRevoked(key, backlog)) hasMore = true
      else {
        const bundleId = nextBundleOf(backlog)
        const group = groups.get(`${bundleId} ${sandbox}`) ?? { sandbox, bundleId, keys: [], unbuilt: [] }
        groups.set(`${bundleId} ${sandbox}`, group)
        group.keys.push(key)
        if (backlog.stage !== 'built') group.unbuilt.push(key)
      }
    }
    for (const group of this.init.mayAct() ? groups.values() : [])
      if (await this.#advance(group, signal)) hasMore = true
    return hasMore
  }

  /** Takes subjects off the list whose features have gone, as a merge's or an erasure's do. */
  async #dropStale(keys: number[]): Promise<void> {
    if (keys.length === 0) return
    await this.init.database.transaction(async (tx) => {
      await lockByKeys(tx, keys)
      const loaded = await readFeatures(tx, NO_LAYER, keys)
      await tx.remove(
        backlogs,
        ['subject'],
        keys.flatMap((key) => (loaded.get(key)?.backlog ? [] : [[key]])),
      )
    })
  }

  /** Takes one step of a subject's first pending revocation, and returns whether there was one. */
  async #deleteRevoked(subject: number, { revoked: [revocation] }: Backlog): Promise<boolean> {
    if (!revocation) return false
    const { id } = revocation
    const steps = this.#deletions.get(id) ?? finishRevocation(this.init, subject, revocation)
    this.#deletions.delete(id)
    if (!(await steps.next()).done) this.#deletions.set(id, steps)
    return true
  }

  /**
   * Returns the bundle for events that came under `id`. That is the one in force if theirs has been rolled back, and
   * none during a halt.
   */
  async #bundleFor(channel: string, id: Id | undefined): Promise<Bundle | undefined> {
    const { peer, bundleOf, bundleNamed, clock } = this.init
    const { status, retired } = peer.ledger.channel(channel, clock())
    if (id && status === 'halted') return undefined
    const own = id && !retired.includes(id) ? await bundleNamed(id) : undefined
    return own ?? bundleOf(channel, clock())
  }

  async #advance({ sandbox, bundleId, keys, unbuilt }: Alike, signal: AbortSignal): Promise<boolean> {
    const { database, questions, channels, mayAct, feed, metrics, clock } = this.init
    const channel = sandbox === REAL ? (channels[0] as string) : sandbox
    const bundle = await this.#bundleFor(channel, bundleId)
    if (!bundle) return false
    if (unbuilt.length > 0)
      await storeTotals(
        database,
        bundle,
        await questions.ask(BUILD_BACKLOGS, { bundle, keys: unbuilt }, { signal }),
        signal,
      )

    // Check again, because building may have taken a long time.
    if (!mayAct() || (await this.#bundleFor(channel, bundleId))?.id !== bundle.id) return true
    await this.init.recordAuthority()
    const timings = new DecisionTimings()
    const decisions = await database.transaction(async (tx) => {
      const now = clock()
      const triggers = await catchUp(tx, bundle, keys, (backlog) => nextBundleOf(backlog) === bundleId, now)
      return issueDecisions(tx, bundle, triggers, now, sandbox, timings)
    })
    metrics.lateTriggers.note(timings.late)
    feed.publish(() => decisions.map((decision) => decisionTailEvent(channel, decision)))
    return true
  }
}
