import { existsSync } from 'node:fs'
import { mkdir, rm } from 'node:fs/promises'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'
import * as z from 'zod'
import type { RootChain } from '../../protocols/audit/roots.ts'
import { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { formatVersion } from '../../protocols/parse.ts'
import { Root } from '../../protocols/records/root.ts'
import { signed, toSigned, type Verified } from '../../protocols/records/signed.ts'
import { SECOND } from '../../protocols/time.ts'
import type { Ledger } from '../../protocols/trust/ledger.ts'
import { prettyJson, readJsonFile, replaceFile } from '../files/read-write.ts'

const SAVE_INTERVAL = 2 * SECOND

const AuditState = z.strictObject({
  type: z.literal('audit_state'),
  version: formatVersion(1),
  network: Id,
  /** The newest registry seen. */
  registry: z.optional(Id),
  /** The newest root seen. It is signed, so a history without it is a fork that can be proved to others. */
  head: z.optional(signed(Root)),
  /** The last root that was recomputed from its headers. All roots before it were recomputed too. */
  recomputed: z.strictObject({ epoch: z.int(), id: Id }).optional(),
})
type AuditState = z.infer<typeof AuditState>

/**
 * Records what an auditor has verified before. A file that the auditor names is kept. Without one, a file exists only
 * while a deep check is unfinished, so that an interrupted check resumes and a finished check is never taken on
 * trust.
 */
export class AuditStateFile {
  #savedAt = performance.now()

  private constructor(
    private readonly file: string,
    private readonly isKept: boolean,
    private readonly state: AuditState,
  ) {}

  static async open(network: Id, named: string | undefined): Promise<AuditStateFile> {
    const home = process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state')
    const file = named ?? join(home, 'pulse', `unfinished-${network.slice('b3:'.length)}.json`)
    const state: AuditState = existsSync(file)
      ? await readJsonFile(AuditState, file)
      : { type: 'audit_state', version: 1, network }
    if (state.network !== network)
      throw new PulseError('foreign', `${file} is about the network ${state.network}`)
    return new AuditStateFile(file, named !== undefined, state)
  }

  /** Throws if the peers' history lacks the root that was seen before, unless the anchors have voided it. */
  compareWith(ledger: Ledger): void {
    const { head, registry } = this.state
    // Only peers that know every registry seen before can show that a root was voided since.
    if (registry && !ledger.registryChain.get(registry)) {
      throw new PulseError(
        'stale',
        `these peers lack the registry ${registry}, which you saw before`,
        'unknown',
      )
    }
    if (!ledger.isFrozen) this.state.registry = ledger.registries.at(-1)?.id
    if (!head) return
    const { epoch } = head.payload
    const { height } = ledger.roots
    const admission = height >= epoch ? ledger.admit(head) : ledger.judge(head)
    if (admission.status === 'refused' && admission.code !== 'unlinked') return
    if (height < epoch) {
      throw new PulseError(
        'stale',
        `these peers end at epoch ${height}, but you saw epoch ${epoch} before`,
        'unknown',
      )
    }
    if (admission.status === 'refused') {
      throw new PulseError('fork', `epoch ${epoch}: the root that you saw before is not in this history`)
    }
  }

  /** Returns how many epochs of this chain have been recomputed already. */
  recomputed({ roots }: RootChain): number {
    const { epoch = 0, id } = this.state.recomputed ?? {}
    return roots[epoch - 1]?.id === id ? epoch : 0
  }

  async noteRecomputed({ id, payload: { epoch } }: Verified<Root>): Promise<void> {
    this.state.recomputed = { epoch, id }
    if (performance.now() - this.#savedAt > SAVE_INTERVAL) await this.save()
  }

  /** Forgets what was recomputed. Once tampering has been found, no later run may skip the epoch that has it. */
  startOver(chain: RootChain): Promise<void> {
    this.state.recomputed = undefined
    return this.finish(chain, true)
  }

  async save(): Promise<void> {
    this.#savedAt = performance.now()
    await mkdir(dirname(this.file), { recursive: true })
    await replaceFile(this.file, prettyJson(this.state))
  }

  async finish({ head }: RootChain, wasDeep: boolean): Promise<void> {
    this.state.head = toSigned(head)
    if (this.isKept) await this.save()
    else if (wasDeep) await rm(this.file, { force: true })
  }
}
