import { type SignedAction, verifyAction } from '../../protocols/devices/action.ts'
import { type Ack, MAX_KNOWN_ACTIONS, MAX_WAIT_SECONDS } from '../../protocols/devices/operations.ts'
import { instant, MINUTE, SECOND } from '../../protocols/time.ts'
import { prefixOf } from './buffer.ts'
import type { Engine } from './engine.ts'
import type { Errand } from './errand.ts'
import { Refusal } from './line.ts'
import type { Membership } from './membership.ts'
import { asPulseError } from './notices.ts'
import type { Settings } from './options.ts'
import { consentOf, ENDINGS, learn, sessionById } from './sessions.ts'
import type { Session, Transaction } from './vault.ts'

/** An action that central has not vouched for this long may have been handled on another device. */
const VOUCHED = MINUTE

export type Handler = (action: SignedAction, withdrawn: AbortSignal) => unknown

/** `taken` is on the disk before a handler runs, so no other tab and no reload runs one again. */
interface Held {
  action: SignedAction
  status: 'waiting' | 'dropped' | 'taken' | 'acked' | 'withdrawn'
  vouchedAt: number
  ack?: Ack
  /** Once an ack may have arrived, "it had ended already" no longer means that another device was first. */
  wasAckTried?: true
}

type Shelf = Record<string, Held>

const isOpen = ({ status }: Held): boolean => status !== 'acked' && status !== 'withdrawn'

/** Fetches a person's actions, hands each to a handler once, and tells central what came of it. */
export class Inbox {
  readonly #handlers = new Map<string, Handler>()
  /** The actions that this page has handled, and that may yet be withdrawn. */
  readonly #handled = new Map<string, AbortController>()
  readonly #reviewing: Errand
  readonly #acking: Errand
  #polling: { session: number; controller: AbortController } | undefined
  #lastPoll = { question: '', at: 0 }

  constructor(
    private readonly engine: Engine,
    private readonly membership: Membership,
    private readonly settings: Settings,
  ) {
    const polling = engine.errand(() => this.#poll())
    this.#reviewing = engine.errand(() => this.#review())
    this.#acking = engine.errand(() => this.#acknowledge())
    engine.stopping.addEventListener('abort', () => this.#polling?.controller.abort())
    engine.vault.store.onAnnounce(() => {
      polling.wake()
      this.#reviewing.wake()
    })
  }

  handle(type: string, handler: Handler): () => void {
    this.#handlers.set(type, handler)
    this.#reviewing.wake()
    return () => void (this.#handlers.get(type) === handler && this.#handlers.delete(type))
  }

  /** Runs `work` on a session's actions, unless the session has ended. */
  #change<T>({ id }: Session, work: (shelf: Shelf, tx: Transaction, session: Session) => T | Promise<T>) {
    return this.engine.vault.update(async (tx) => {
      const session = sessionById(tx, id)
      if (!session) return undefined
      const key = `${prefixOf(session)}actions`
      const before = (await tx.get(key)) ?? '{}'
      const shelf: Shelf = JSON.parse(before)
      const result = await work(shelf, tx, session)
      if (JSON.stringify(shelf) !== before) tx.changes.push([key, JSON.stringify(shelf)])
      return result
    })
  }

  /** Tabs take turns, so that a browser holds one long poll however many are open. */
  async #poll(): Promise<number | undefined> {
    const { engine, membership } = this
    const controller = new AbortController()
    const turn = async (): Promise<number | undefined> => {
      await engine.settled()
      const asked = membership.session
      if (!asked?.isEnrolled) return undefined
      const held = Object.values((await this.#change(asked, (shelf) => shelf)) ?? {}).filter(isOpen)
      const known = held.map(({ action }) => action.decision_id).slice(-MAX_KNOWN_ACTIONS)
      const isDue =
        Object.values(asked.answers).some(({ isReceipted }) => isReceipted) ||
        held.some(({ status, vouchedAt }) => status === 'waiting' && engine.line.now() - vouchedAt > VOUCHED)
      const wait_seconds = isDue ? 0 : MAX_WAIT_SECONDS
      const params = { wait_seconds, known, state_tag: asked.person?.tag }
      // Asking the same again at once means that the answer changed nothing, and the next would not either.
      const poll = { question: JSON.stringify(params), at: performance.now() }
      if (poll.question === this.#lastPoll.question && poll.at - this.#lastPoll.at < SECOND) return SECOND
      this.#lastPoll = poll
      this.#polling = { session: asked.id, controller }
      engine.stopping.throwIfAborted()
      const { actions, withdrawn, state } = await membership.call(asked, 'pending', params, {
        wait: wait_seconds * SECOND,
        signal: controller.signal,
      })
      const actionKey = await engine.line.use(async ({ registry }) => registry.central.action_key)

      await engine.vault.update((tx) => learn(tx, asked, state))
      await this.#change(asked, (shelf, tx, { person }) => {
        const now = engine.line.now()
        const fresh = actions.filter(({ decision_id }) => !shelf[decision_id])
        for (const action of fresh) {
          const held: Held = { action, status: 'waiting', vouchedAt: now }
          shelf[action.decision_id] = held
          try {
            verifyAction(action, {
              actionKey,
              network: this.settings.network,
              subject_id: `${person?.subject_id}`,
              now,
            })
          } catch (error) {
            held.status = 'dropped'
            tx.drops.push({ reason: asPulseError(error).code, type: action.action_type })
          }
        }
        for (const [id, held] of Object.entries(shelf)) {
          if (held.status === 'waiting') held.vouchedAt = now
          // Our own ack also ends an action, and its answer says who was first.
          if (withdrawn.includes(id) && !held.ack) {
            if (held.status === 'taken') held.status = 'withdrawn'
            else delete shelf[id]
          }
          if (!isOpen(held) && now > Date.parse(held.action.expires_at) + MINUTE) delete shelf[id]
        }
      })
      this.#reviewing.wake()
      return 0
    }
    try {
      return await engine.vault.store.exclusive('poll', turn, engine.stopping)
    } catch (error) {
      const hasEnded = error instanceof Refusal && ENDINGS.includes(error.code)
      if (!hasEnded && !controller.signal.aborted) throw error
      this.#reviewing.wake()
      return 0
    }
  }

  /** Takes back what must no longer be shown, and runs the handlers of what waits. */
  async #review(): Promise<undefined> {
    const { engine, membership } = this
    await engine.settled()
    const own = membership.session
    // The next person must not wait for the last one's poll to end.
    if (this.#polling?.session !== own?.id) this.#polling?.controller.abort()
    const standing = new Set<string>()
    const claim = (shelf: Shelf, tx: Transaction, session: Session) => {
      const [consent, now] = [consentOf(session), engine.line.now()]
      return Object.values(session.isLeaving ? {} : shelf).flatMap((held) => {
        const { action_type: type, decision_id, expires_at } = held.action
        const handler = this.#handlers.get(type)
        if (held.status === 'withdrawn' || consent[engine.desk.terms?.actions[type] ?? ''] === false)
          return []
        standing.add(decision_id)
        if (held.status !== 'waiting') return []
        if (now >= Date.parse(expires_at)) {
          held.status = 'dropped'
          tx.drops.push({ reason: 'action_expired', type })
          return []
        }
        // It is left for a tab that the person is looking at.
        if (!handler || globalThis.document?.hidden || now - held.vouchedAt > VOUCHED) return []
        held.status = 'taken'
        return [{ handler, action: held.action }]
      })
    }
    const taken = own && (await this.#change(own, claim))

    for (const [id, controller] of this.#handled) {
      if (standing.has(id)) continue
      this.#handled.delete(id)
      controller.abort()
    }
    for (const { handler, action } of taken ?? []) void this.#run(own as Session, handler, action)
  }

  async #run(session: Session, handler: Handler, action: SignedAction): Promise<void> {
    const { engine } = this
    const { decision_id } = action
    const controller = new AbortController()
    this.#handled.set(decision_id, controller)
    let outcome: Pick<Ack, 'status' | 'reason'> = { status: 'success' }
    try {
      await handler(action, controller.signal)
    } catch (error) {
      outcome = { status: 'rejected', reason: 'handler_failed' }
      if (!controller.signal.aborted) engine.notices.error(error)
    }
    await this.#change(session, ({ [decision_id]: held }) => {
      if (held?.status === 'taken')
        held.ack = { decision_id, ...outcome, completed_at: instant(engine.line.now()) }
    }).catch((error) => engine.fail(error))
    this.#acking.wake()
  }

  async #acknowledge(): Promise<undefined> {
    await this.engine.settled()
    await this.acknowledge()
  }

  /** Sends the acks that wait, also those of a person who has signed out. */
  acknowledge(): Promise<void> {
    const { engine, membership } = this
    const send = async (): Promise<void> => {
      for (const session of engine.vault.saved?.sessions.filter(({ isEnrolled }) => isEnrolled) ?? []) {
        const due = await this.#change(session, (shelf) =>
          Object.values(shelf).flatMap((held) => {
            if (held.status !== 'taken' || !held.ack) return []
            const isFirstTry = !held.wasAckTried
            held.wasAckTried = true
            return [{ ack: held.ack, isFirstTry }]
          }),
        )
        for (const { ack, isFirstTry } of due ?? []) {
          const { recorded } = await membership.call(session, 'ack', ack).catch((error) => {
            // Asking again would not help, and would hold up the events.
            if (error instanceof Refusal) return { recorded: true }
            throw error
          })
          await this.#change(session, ({ [ack.decision_id]: held }) => {
            if (held) held.status = recorded || !isFirstTry ? 'acked' : 'withdrawn'
          })
          this.#reviewing.wake()
        }
      }
    }
    return engine.vault.store.exclusive('ack', send, engine.stopping)
  }
}
