import { toUtf8 } from '../../protocols/bytes.ts'
import type { SigningKey } from '../../protocols/crypto/keys.ts'
import type { OperationName, Params, Result } from '../../protocols/devices/operations.ts'
import { makePairingToken, type PairingRequest } from '../../protocols/devices/pairing.ts'
import { PulseError } from '../../protocols/errors.ts'
import {
  ContactItem,
  MAX_BATCH_ITEMS,
  MAX_ITEM_BYTES,
  MergeItem,
  ProfileItem,
} from '../../protocols/telemetry/batch.ts'
import { type GivenId, type GivenIdentity, Identity } from '../../protocols/telemetry/ids.ts'
import { MINUTE, SECOND } from '../../protocols/time.ts'
import { readConsent } from './arguments.ts'
import { Client } from './client.ts'
import { Engine } from './engine.ts'
import { sessionFor, sessionOf } from './enrolment/sessions.ts'
import {
  type ClientOptions,
  type ClientSettings,
  type Contract,
  type EventArguments,
  type EventOptions,
  parseArgument,
  settingsOf,
  type Untyped,
} from './options.ts'
import { syncClock } from './sending/clock-sync.ts'
import { Stream, type StreamOptions } from './sending/stream.ts'
import type { OpenTransport } from './sending/transport.ts'
import { storeConsent, toCentralTime } from './storage/admission.ts'
import { allEntries, append, type BufferEntry, remove } from './storage/buffer.ts'
import type { Session, StateTransaction } from './storage/state-store.ts'
import type { OpenStore } from './storage/store.ts'

const CLOCK_CHECK_INTERVAL = MINUTE

export interface ServiceOptions extends ClientOptions {
  /** A service key that the registry lists. `readKey` from `kontinuum-pulse/keys` opens its file. */
  key: SigningKey
}

interface Tenancy {
  /** The customer, workspace or site that the person belongs to. */
  tenant?: GivenId | null
}

interface ConsentOptions extends Tenancy {
  changed_at?: Date | string | null
  change_id?: GivenId | null
}

/** A service has a single session, for all the people whose events it sends. */
const onlySession = (tx: StateTransaction): Session => sessionFor(tx, undefined) as Session

/** The client for a backend. It can act for any person, given their identity. */
export class PulseService<C extends Contract = Untyped> extends Client {
  protected readonly engine: Engine
  readonly #key: SigningKey
  readonly #settings: ClientSettings
  #checkedAt = -Infinity

  constructor(options: ServiceOptions, openStore: OpenStore, transport: OpenTransport) {
    super()
    const { key } = options
    if (typeof key?.sign !== 'function')
      throw new PulseError('usage', 'give "key", as in `key: await readKey(file)`', 'usage')
    const settings = settingsOf(options, { maxBatchSize: MAX_BATCH_ITEMS, flushInterval: SECOND })
    ;[this.#key, this.#settings] = [key, settings]
    this.engine = new Engine({
      settings,
      kind: 'service',
      store: openStore(`pulse service ${settings.network} ${settings.channel}`, settings.dir),
      transport,
      round: async (drain) => {
        const session = sessionOf(this.engine.stateStore.saved, undefined)
        if (session) await drain(session, key, async () => {})
      },
    })
  }

  /**
   * Records an event. It returns at once and never throws. An event that cannot be delivered is counted as
   * dropped.
   */
  emit<Type extends keyof C['events'] & string>(
    identity: GivenIdentity,
    type: Type,
    ...[fields, options]: EventArguments<C['events'][Type], EventOptions & Tenancy>
  ): void {
    this.engine.emit({ identity, tenant: options?.tenant }, type, fields, options)
  }

  /**
   * Records a person's consent, and resolves once it is on disk. Pass `changed_at` if the person answered
   * earlier. If it rejects because of an invalid argument, the revocations in it are still stored.
   */
  setConsent(
    identity: GivenIdentity,
    consent: { [Purpose in C['purposes']]?: boolean },
    options?: ConsentOptions,
  ): Promise<void> {
    return this.record(async () => {
      const { changed_at, change_id, tenant } = options ?? {}
      const { change, usageError } = readConsent({ identity, consent, changed_at, change_id, tenant })
      const dated = this.engine.timestampOf(change.changed_at)
      // Central derives the same id for a change in a file, so a revocation that is repeated with its time
      // applies once.
      if (change.changed_at) change.change_id ??= String(dated.time)
      await this.engine.writeQueue.transact(async (tx) => {
        this.engine.writeQueue.pendingEvents.markRevoked(change.consent, change.identity)
        await storeConsent(tx, onlySession(tx), { ...change, answers: change.consent, ...dated })
      })
      if (usageError) throw usageError
    })
  }

  /** Sets the address at which a person can be reached. Null removes the address. */
  setContact(identity: GivenIdentity, contact: { email: string | null }): Promise<void> {
    return this.#store(() => parseArgument(ContactItem, { identity, contact }, 'setContact'))
  }

  /**
   * Sets values of the contract's `profile`, which templates print. Null removes a value. Record the person's consent
   * first, since central stores no value without it.
   */
  setProfile(
    identity: GivenIdentity,
    values: Record<string, string | number | boolean | null | undefined>,
  ): Promise<void> {
    return this.#store(() => parseArgument(ProfileItem, { identity, profile: values }, 'setProfile'))
  }

  /**
   * Makes `from` another id of the account `into`, with both histories, and resolves once that is on disk. It cannot
   * be undone. `from` is usually `{ anonymous_id }`, at a sign-in.
   */
  merge(from: GivenIdentity, into: GivenId): Promise<void> {
    return this.#store(() => parseArgument(MergeItem, { identity: into, merge: { from } }, 'merge'))
  }

  /**
   * Opens a stream for an import. It bypasses the buffer, keeps many batches in flight, and gives a result
   * for each item.
   */
  stream({ until = 'receipt', patience = 30 * SECOND }: StreamOptions = {}): Stream {
    const { central, writeQueue, stopping } = this.engine
    return new Stream({
      ...this.#settings,
      key: this.#key,
      central,
      stopping,
      until,
      patience,
      terms: () => writeQueue.terms,
    })
  }

  /**
   * Creates a token which states that the holder of `device_key` is this person. Take the identity from your
   * own session, never from the request. It does not wait for the network, and throws if the key is
   * malformed.
   */
  pairingToken(request: Omit<PairingRequest, 'network'>): string {
    this.#checkClock()
    return makePairingToken(
      this.#key,
      { ...request, network: this.#settings.network },
      this.engine.central.now(),
    )
  }

  /** Explains a decision to the person who got it, in words meant for them. */
  why(identity: GivenIdentity, decision_id: string): Promise<Result<'why'>> {
    return this.#call('why', identity, { decision_id })
  }

  /** Fetches all the data that central holds about a person. */
  export(identity: GivenIdentity): Promise<Result<'export'>> {
    return this.#call('export', identity, {})
  }

  referralCode(
    identity: GivenIdentity,
    options: Params<'referral_code'> = {},
  ): Promise<Result<'referral_code'>> {
    return this.#call('referral_code', identity, options)
  }

  useReferral(identity: GivenIdentity, code: string): Promise<Result<'referral_use'>> {
    return this.#call('referral_use', identity, { code })
  }

  /** Erases a person here and at central. If it rejects, call it again. */
  async erase(given: GivenIdentity): Promise<Result<'erase'>> {
    const identity = parseArgument(Identity, given, 'the identity')
    const { writeQueue } = this.engine
    await writeQueue.transact(async (tx) => {
      writeQueue.pendingEvents.dropWhere(({ item }) => (item.identity === identity ? 'erased' : undefined))
      for await (const stored of allEntries(tx, onlySession(tx), 'ordered')) {
        if (stored.entry.item.identity === identity) remove(tx, stored, 'erased')
      }
    })
    return this.#call('erase', identity, {})
  }

  /**
   * Synchronises the clock in the background. Central refuses a token from a wrong clock, and a backend that
   * sends no events would otherwise never learn central's time.
   */
  #checkClock(): void {
    if (performance.now() - this.#checkedAt < CLOCK_CHECK_INTERVAL) return
    this.#checkedAt = performance.now()
    const { central, stopping } = this.engine
    const asker = { ...this.#settings, key: this.#key, central, stopping }
    central.use((connection) => syncClock(connection, asker)).catch(() => {})
  }

  /** Buffers an item that is dated now, and resolves once it is on disk. */
  #store(read: () => BufferEntry['item']): Promise<void> {
    return this.record(() => {
      const text = JSON.stringify(read())
      // A larger item would never fit in a batch, and would hold up all the items after it.
      if (toUtf8(text).length > MAX_ITEM_BYTES)
        throw new PulseError('usage', 'an item is at most 64 KiB', 'usage')
      const [item, now] = [JSON.parse(text), this.engine.timestampOf(undefined)]
      return this.engine.writeQueue.transact((tx) =>
        append(tx, onlySession(tx), 'ordered', { item, ...toCentralTime(tx.saved, now) }),
      )
    })
  }

  async #call<Name extends OperationName>(operation: Name, given: GivenIdentity, params: Params<Name>) {
    const identity = parseArgument(Identity, given, 'the identity')
    return this.engine.central.call(this.#key, { operation, identity, params })
  }
}
