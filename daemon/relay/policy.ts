import { loadBundle } from '../../contracts/compile.ts'
import type { EdgeParams } from '../../contracts/edge-actions.ts'
import { fetchBundle } from '../../dht/artifact-store.ts'
import { decide, type Proposal, type RuleSet } from '../../policy/decide.ts'
import { edgeSnapshot } from '../../policy/edge.ts'
import type { Id } from '../../protocols/canonical.ts'
import { messageOf } from '../../protocols/errors.ts'
import type { Parcel } from '../../protocols/exchanges/delivery.ts'
import { lastContract } from '../../protocols/records/pointer.ts'
import { instant, MINUTE } from '../../protocols/time.ts'
import type { NodeConfig } from '../config.ts'
import type { Load, Priority, Problem, RoleContext } from '../role.ts'
import { Meter, type Usage } from './meter.ts'

export interface Firing {
  channel: string
  rule_id: string
  action: string
  count: number
  last_fired_at: string
}

export type Ruling = { priority: Priority } | { refusal: string }

const paramsOf = <Action extends keyof EdgeParams>(proposals: readonly Proposal[], action: Action) =>
  proposals.flatMap(({ rule, params }) =>
    rule.action === action ? [params as unknown as EdgeParams[Action]] : [],
  )

/** Runs the signed edge rules of a parcel's channel, as they are in force at that moment. */
export class EdgePolicy {
  /** Set while the rules in force cannot be run. The previous ones then still apply. */
  problem: Problem | undefined
  readonly #meter = new Meter()
  readonly #firings = new Map<string, Firing>()
  readonly #rules = new Map<string, { bundle: Id; compiled: Promise<RuleSet | undefined> }>()

  constructor(
    private readonly context: RoleContext,
    private readonly node: Pick<NodeConfig, 'profile' | 'tier'>,
    private readonly loadOf: (sender: string) => Load,
  ) {}

  /** The rules that have fired since the node started. */
  get firings(): Firing[] {
    return [...this.#firings.values()]
  }

  /** Rulings come in the order of the calls. */
  async rule(sender: string, parcel: Parcel): Promise<Ruling> {
    const { channel, sealed, contract_id } = parcel
    const rules = await this.#rulesOf(channel)
    const now = this.context.clock()
    const { usage, senders } = this.#meter.read(sender, now)
    const { own, total, fill } = this.loadOf(sender)
    const snapshot = edgeSnapshot(now, {
      batch: { bytes: sealed.length, channel },
      peer: {
        id: sender,
        batches_last_minute: usage.slots.reduce((sum, { batches }) => sum + batches, 0),
        bytes_last_minute: usage.slots.reduce((sum, { bytes }) => sum + bytes, 0),
        queued_bytes: own,
        queue_share: total > 0 ? Math.min(1, own / total) : 0,
      },
      node: { profile: this.node.profile, tier: this.node.tier, queue_fill: Math.min(1, fill), senders },
    })
    this.#meter.count(usage, sealed.length, now)
    const pauses = this.context.peer.records.pauses?.payload
    const paused = pauses?.channels.includes(channel) ? pauses.rules : undefined
    const proposals = rules ? decide(rules, { ...snapshot, paused }).proposals : []
    for (const proposal of proposals) this.#note(channel, proposal, now)

    // No rule may stop a revocation. A cap still slows it, since anyone can call a parcel one.
    const isRevocation = contract_id === null
    const [refusal] = isRevocation ? [] : paramsOf(proposals, 'refuse_batch')
    if (refusal) return { refusal: refusal.reason }
    if (!this.#fitsCap(usage, sealed.length, paramsOf(proposals, 'cap_traffic'), now))
      return { refusal: 'capped' }
    return {
      priority: paramsOf(proposals, 'priority_route')[0]?.priority ?? (isRevocation ? 'high' : 'normal'),
    }
  }

  /** A batch is paid for afterwards, with time, so that one larger than the cap still gets through. */
  #fitsCap(usage: Usage, bytes: number, caps: EdgeParams['cap_traffic'][], now: number): boolean {
    if (caps.length === 0) return true
    if (now < usage.freeAt) return false
    usage.freeAt = now + (MINUTE * bytes) / Math.min(...caps.map(({ bytes_per_minute }) => bytes_per_minute))
    return true
  }

  #note(channel: string, { rule: { id, action } }: Proposal, now: number): void {
    const key = `${channel} ${id}`
    const count = (this.#firings.get(key)?.count ?? 0) + 1
    this.#firings.set(key, { channel, rule_id: id, action, count, last_fired_at: instant(now) })
  }

  #rulesOf(channel: string): Promise<RuleSet | undefined> | undefined {
    const { peer, clock } = this.context
    const known = this.#rules.get(channel)
    const bundle = lastContract(peer.ledger.channel(channel, clock()).inForce?.payload)
    if (!bundle || bundle === known?.bundle || !peer.artifacts.has(bundle)) return known?.compiled

    const compiled = fetchBundle(bundle, peer.artifacts.read)
      .then((artifacts) => {
        const { edgeRules } = loadBundle(bundle, artifacts)
        this.problem = undefined
        return edgeRules
      })
      .catch((error: unknown) => {
        const message = `cannot run the edge rules of ${channel}: ${messageOf(error).slice(0, 500)}`
        this.problem = { code: 'bundle_unusable', message }
        return known?.compiled
      })
    this.#rules.set(channel, { bundle, compiled })
    return compiled
  }
}
