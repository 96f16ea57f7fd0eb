import type { Action, SignedAction } from '../../protocols/devices/action.ts'
import type { Ack, Result } from '../../protocols/devices/operations.ts'
import { instant } from '../../protocols/time.ts'
import type { Engine } from './engine.ts'
import type { Errand } from './errand.ts'
import { Refusal } from './line.ts'
import type { Membership } from './membership.ts'
import type { Settings } from './options.ts'
import { Poller } from './poller.ts'
import { consentOf } from './sessions.ts'
import { isInDoubt, type Shelf, withShelf } from './shelf.ts'
import type { Session, Transaction } from './vault.ts'

export type Handler = (
  action: Omit<Action, 'type' | 'version' | 'network' | 'subject_id' | 'issued_at'>,
  withdrawn: AbortSignal,
) => unknown

/** The actions that a device decides on by itself. */
export interface LocalActions {
  /** Handlers, consent or central's state may have changed. */
  wake(): void
  why(decision_id: string): Promise<Result<'why'> | undefined>
}

/** Hands each of a person's actions to a handler once, and tells central what came of it. */
export class Inbox {
  readonly handlers = new Map<string, Handler>()
  local: LocalActions | undefined
  /** The actions that this page has handled, and that may yet be withdrawn. */
  readonly #handled = new Map<string, AbortController>()
  readonly #reviewing: Errand
  readonly #acking: Errand
  readonly #poller: Poller

  constructor(
    private readonly engine: Engine,
    private readonly membership: Membership,
    { network }: Settings,
  ) {
    this.#reviewing = engine.errand(() => this.#review())
    this.#acking = engine.errand(async () => void (await this.acknowledge()))
    this.#poller = new Poller(engine, membership, network, () => this.#reviewing.wake())
    engine.vault.store.onAnnounce(() => this.#reviewing.wake())
  }

  handle(type: string, handler: Handler): () => void {
    this.handlers.set(type, handler)
    this.#reviewing.wake()
    return () => void (this.handlers.get(type) === handler && this.handlers.delete(type))
  }

  /** Takes back what must no longer be shown, and runs the handlers of what waits. */
  async #review(): Promise<undefined> {
    const { engine, membership } = this
    await engine.settled()
    const own = membership.session
    this.#poller.follow()
    this.local?.wake()
    const standing = new Set<string>()
    const claim = (shelf: Shelf, tx: Transaction, session: Session) => {
      const [consent, now] = [consentOf(session), engine.line.now()]
      return Object.values(session.isLeaving ? {} : shelf).flatMap((held) => {
        const { action_type: type, decision_id, expires_at } = held.action
        const handler = this.handlers.get(type)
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
        if (!handler || globalThis.document?.hidden || isInDoubt(held, now)) return []
        held.status = 'taken'
        return [{ handler, action: held.action }]
      })
    }
    const taken = own && (await withShelf(engine.vault, own, claim))

    for (const [id, controller] of this.#handled) {
      if (standing.has(id)) continue
      this.#handled.delete(id)
      controller.abort()
    }
    // Someone else may have signed in while the claim was being stored.
    if (membership.session?.id !== own?.id) return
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
    await withShelf(engine.vault, session, ({ [decision_id]: held }) => {
      if (held?.status === 'taken')
        held.ack = { decision_id, ...outcome, completed_at: instant(engine.line.now()) }
    }).catch((error) => engine.fail(error))
    this.#acking.wake()
  }

  /** Sends the acks that wait, also those of a person who has signed out. */
  acknowledge(): Promise<void> {
    const { engine, membership } = this
    const send = async (): Promise<void> => {
      for (const session of engine.vault.saved?.sessions.filter(({ isEnrolled }) => isEnrolled) ?? []) {
        const due = await withShelf(engine.vault, session, (shelf) =>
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
          await withShelf(engine.vault, session, ({ [ack.decision_id]: held }) => {
            if (held) held.status = recorded || !isFirstTry ? 'acked' : 'withdrawn'
          })
          this.#reviewing.wake()
        }
      }
    }
    return engine.vault.store.exclusive('ack', send, engine.stopping)
  }
}
