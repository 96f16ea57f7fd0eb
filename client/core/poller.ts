import type { Id } from '../../protocols/canonical.ts'
import { MAX_WAIT_SECONDS } from '../../protocols/devices/operations.ts'
import { SECOND } from '../../protocols/time.ts'
import type { Engine } from './engine.ts'
import { Refusal } from './line.ts'
import type { Membership } from './membership.ts'
import { ENDINGS, learn } from './sessions.ts'
import { isInDoubt, knownIn, takeNews, withShelf } from './shelf.ts'

/** Waits at central for the person's actions and state. Tabs take turns, so a browser holds one long poll. */
export class Poller {
  #last: { session: number; controller: AbortController; question: string; at: number } | undefined

  constructor(
    private readonly engine: Engine,
    private readonly membership: Membership,
    private readonly network: Id,
    onNews: () => void,
  ) {
    const { vault, stopping } = engine
    const polling = engine.errand(async () => {
      const controller = new AbortController()
      try {
        return await vault.store.exclusive('poll', () => this.#poll(controller), stopping)
      } catch (error) {
        const hasEnded = error instanceof Refusal && ENDINGS.includes(error.code)
        if (hasEnded || controller.signal.aborted) return 0
        throw error
      } finally {
        onNews()
      }
    })
    vault.store.onAnnounce(() => polling.wake())
    stopping.addEventListener('abort', () => this.#last?.controller.abort())
  }

  /** The next person must not wait for the last one's poll to end. */
  follow(): void {
    if (this.#last?.session !== this.membership.session?.id) this.#last?.controller.abort()
  }

  async #poll(controller: AbortController): Promise<number | undefined> {
    const { engine, membership, network } = this
    const { vault, line } = engine
    await engine.settled()
    const asked = membership.session
    if (!asked?.isEnrolled) return undefined
    const shelf = (await withShelf(vault, asked, (all) => all)) ?? {}
    const isDue =
      Object.values(asked.answers).some(({ isReceipted }) => isReceipted) ||
      Object.values(shelf).some((held) => isInDoubt(held, line.now()))
    const wait_seconds = isDue ? 0 : MAX_WAIT_SECONDS
    const params = { wait_seconds, known: knownIn(shelf), state_tag: asked.person?.tag }

    // Asking the same again at once means that the answer changed nothing, and the next would not either.
    const [question, at] = [JSON.stringify([asked.id, params]), performance.now()]
    if (question === this.#last?.question && at - this.#last.at < SECOND) return SECOND
    this.#last = { session: asked.id, controller, question, at }
    engine.stopping.throwIfAborted()

    const poll = { wait: wait_seconds * SECOND, signal: controller.signal }
    const news = await membership.call(asked, 'pending', params, poll)
    const actionKey = await line.use(async ({ registry }) => registry.central.action_key)
    await vault.update((tx) => learn(tx, asked, news.state))
    await withShelf(vault, asked, (latest, tx, { person }) => {
      const expected = { actionKey, network, subject_id: `${person?.subject_id}`, now: line.now() }
      tx.drops.push(...takeNews(latest, news, expected))
    })
    return 0
  }
}
