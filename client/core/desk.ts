import { PulseError } from '../../protocols/errors.ts'
import { SECOND } from '../../protocols/time.ts'
import { fit } from './buffer.ts'
import { Errand } from './errand.ts'
import { admit, CONSENT_UNKNOWN, date, type Emitted, type Observer } from './intake.ts'
import { consentOf, sessionFor, sessionOf } from './sessions.ts'
import { check, readTerms, type Terms, type TermsDocument } from './terms.ts'
import type { Session, Transaction, Vault } from './vault.ts'

const MAX_IN_MEMORY = 100_000
const MAX_EVENTS_A_WRITE = 1000
/** A contract verified longer ago may be the reason why an event does not fit it. */
const RECENT = 10 * SECOND
const TERMS = 'terms'

interface Step {
  events?: Emitted[]
  run(): Promise<void>
  fail?(error: unknown): void
}

interface DeskInit {
  vault: Vault
  maxBytes: number
  onError(error: unknown): void
  /** Events were stored, or are waiting for a newer contract. */
  onEvents(): void
}

/**
 * Takes what the app does and puts it on the disk, in the order in which it was done. An event that contract
 * and consent have not passed stays in memory. A step that the store refuses is tried again, and holds up the rest.
 */
export class Desk {
  terms: Terms | undefined
  readonly observers: Observer[] = []
  readonly #steps: Step[] = []
  readonly #errand: Errand
  /** Those that wait for a contract, or for a newer one. */
  #unvetted: Emitted[] = []
  /** Those that wait to hear from central what their person has agreed to. */
  #unconsented: Emitted[] = []
  #queued = 0
  #verifiedAt = -Infinity
  #isClosed = false

  constructor(private readonly init: DeskInit) {
    this.#errand = new Errand(() => this.#work(), init.onError)
  }

  get inMemory(): number {
    return this.#queued + this.#unvetted.length + this.#unconsented.length
  }

  get needsContract(): boolean {
    return this.#verifiedAt === -Infinity || this.#unvetted.length > 0
  }

  /** Reads what an earlier run left. */
  load(): Promise<void> {
    return this.step(async (tx) => {
      const text = await tx.get(TERMS)
      if (text) this.terms = readTerms(JSON.parse(text))
    })
  }

  add(event: Emitted): void {
    if (this.#isClosed || this.inMemory >= MAX_IN_MEMORY) {
      this.init.vault.drop({
        reason: this.#isClosed ? 'shut_down' : 'buffer_full',
        type: event.item.event_type,
      })
      return
    }
    this.#queued++
    // The first step may be under way.
    const open = this.#steps.length > 1 ? this.#steps.at(-1)?.events : undefined
    if (open && open.length < MAX_EVENTS_A_WRITE) {
      open.push(event)
      return
    }
    const events = [event]
    const run = async (): Promise<void> => {
      await this.#vet(events, true)
      this.#queued -= events.length
    }
    this.#push({ events, run })
  }

  /** Runs after all that came before. It rejects at the first failure, which need not be awaited. */
  step(work: (tx: Transaction) => unknown): Promise<void> {
    return this.#enqueue(() => this.init.vault.update(work))
  }

  /** Takes a contract that was just verified, and gives the events that waited their verdict. */
  adopt(document: TermsDocument): Promise<void> {
    const terms = document.id === this.terms?.id ? this.terms : readTerms(document)
    return this.#enqueue(async () => {
      if (terms.id !== this.terms?.id) await this.init.vault.store.write([[TERMS, JSON.stringify(document)]])
      this.terms = terms
      this.#verifiedAt = performance.now()
      if (this.#unvetted.length === 0) return
      await this.#vet(this.#unvetted, false)
      this.#unvetted = []
    })
  }

  /** Catches up with the store, and gives their verdict to the events that waited for an enrolment shown there. */
  review(): Promise<void> {
    const { vault } = this.init
    return this.#enqueue(async () => {
      await vault.update(() => {})
      const session = sessionOf(vault.saved, this.#unconsented[0]?.account)
      if (this.#unconsented.length === 0 || (session && !session.person)) return
      // A grant made here since then does not reach back to them.
      const consent = session && consentOf({ ...session, answers: {} })
      await this.#vet(
        this.#unconsented.map((event) => ({ ...event, consent })),
        false,
      )
      this.#unconsented = []
    })
  }

  /** Goes through the events that wait in memory, within a step. Those with a reason are dropped. */
  sift(reasonFor: (event: Emitted) => string | undefined): void {
    const stays = (event: Emitted): boolean => {
      const reason = reasonFor(event)
      if (reason) this.init.vault.drop({ reason, type: event.item.event_type })
      return !reason
    }
    this.#unvetted = this.#unvetted.filter(stays)
    this.#unconsented = this.#unconsented.filter(stays)
  }

  /** Stores what it can, and counts the rest as dropped. */
  async close(): Promise<void> {
    const last = this.step(() =>
      this.sift(({ item }) => {
        const checked = check(this.terms, item.event_type, item.fields)
        return 'reason' in checked ? checked.reason : 'shut_down'
      }),
    )
    this.#isClosed = true
    await last.catch(() => {})
    await this.#errand.stop()
    for (const { item } of this.#steps.splice(0).flatMap(({ events = [] }) => events))
      this.init.vault.drop({ reason: 'store_failed', type: item.event_type })
    this.#queued = 0
  }

  #enqueue(work: () => Promise<unknown>): Promise<void> {
    const done = new Promise<void>((resolve, fail) => {
      if (this.#isClosed) return fail(new PulseError('closed', 'the client has shut down'))
      this.#push({ run: () => work().then(() => resolve()), fail })
      this.#errand.hurry()
    })
    done.catch(() => {})
    return done
  }

  #push(step: Step): void {
    if (this.#steps.push(step) === 1) this.#errand.wake()
  }

  async #work(): Promise<undefined> {
    const { vault, maxBytes } = this.init
    try {
      for (let step = this.#steps[0]; step; step = this.#steps[0]) {
        await step.run()
        this.#steps.shift()
        if ((vault.saved?.bytes ?? 0) > maxBytes) await vault.update((tx) => fit(tx, maxBytes))
        if (step.events) this.init.onEvents()
      }
    } catch (error) {
      for (const step of this.#steps) step.fail?.(error)
      throw error
    }
  }

  async #vet(events: Emitted[], areNew: boolean): Promise<void> {
    const mayWait = areNew && performance.now() - this.#verifiedAt > RECENT
    const [waiting, unconsented]: [Emitted[], Emitted[]] = [[], []]
    await this.init.vault.update((tx) => {
      const sessions = new Map<string | undefined, Session | undefined>()
      for (const given of events) {
        const { account, item } = given
        if (!sessions.has(account)) sessions.set(account, sessionFor(tx, account))
        const session = sessions.get(account)
        const event = areNew ? { ...given, ...date(tx.saved, given) } : given
        const flaw = session && admit(tx, session, event, this.terms, this.observers)
        if (!session) tx.drops.push({ reason: 'signed_out', type: item.event_type })
        else if (flaw === CONSENT_UNKNOWN) unconsented.push(event)
        else if (flaw && mayWait) waiting.push({ ...event, consent: consentOf(session) })
        else if (flaw) tx.drops.push({ ...flaw, type: item.event_type })
      }
    })
    this.#unvetted.push(...waiting)
    for (const event of unconsented) this.#unconsented.push(event)
  }
}
