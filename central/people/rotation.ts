import { OWNER } from '../../daemon/admin/tokens.ts'
import { Job } from '../../dht/job.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import { DAY, instant, MINUTE } from '../../protocols/time.ts'
import { appendRecords, metaEntry, newRecordId } from '../audit/log.ts'
import type { Core } from '../core.ts'
import type { Transaction } from '../db/database.ts'
import type { Row } from '../db/table.ts'
import { renamePage } from './renaming.ts'
import { rotations } from './tables.ts'

const REQUEST_LIFETIME = DAY
const SECTION = 'salt_rotation'

type RotationRow = Row<typeof rotations>
type State = 'requested' | 'expired' | 'running' | 'completed'

export interface Rotation {
  rotation_id: string
  state: State
  reason: string
  requested_by: string
  requested_at: string
  approved_by: string | null
  generation: number | null
}

function describe(row: RotationRow, now: number): Rotation {
  const { cursor: _, completed_at, requested_at, ...rest } = row
  let state: State = now < requested_at + REQUEST_LIFETIME ? 'requested' : 'expired'
  if (row.approved_by !== null) state = completed_at === null ? 'running' : 'completed'
  return { ...rest, state, requested_at: instant(requested_at) }
}

const readAll = (tx: Transaction): Promise<RotationRow[]> =>
  tx.on(rotations).selectFrom('salt_rotations').selectAll().orderBy('requested_at').execute()

/** Gives everyone a new pseudonym, once two operators have asked for it. */
export class SaltRotation {
  readonly #job: Job

  constructor(private readonly core: Pick<Core, 'database' | 'identity' | 'blocker' | 'clock' | 'log'>) {
    const onError = (error: unknown): void =>
      core.log.error({ error: messageOf(error) }, 'cannot rotate the salt')
    this.#job = new Job(() => this.#step(), onError)
  }

  start(): void {
    this.#job.wake()
  }

  stop(): Promise<void> {
    return this.#job.stop()
  }

  async list(): Promise<Rotation[]> {
    const { database, clock } = this.core
    return (await database.transaction(readAll)).map((row) => describe(row, clock()))
  }

  request(reason: string, actor: string): Promise<Rotation> {
    return this.#change(actor, 'salt.rotation_requested', (rows, now) => {
      const open = rows
        .map((row) => describe(row, now))
        .find(({ state }) => ['requested', 'running'].includes(state))
      if (open) throw new PulseError('exists', `the rotation ${open.rotation_id} is ${open.state} already`)
      const request = { rotation_id: newRecordId(now), reason, requested_by: actor, requested_at: now }
      return { ...request, approved_by: null, generation: null, cursor: null, completed_at: null }
    })
  }

  async approve(id: string, actor: string): Promise<Rotation> {
    const latest = (await this.core.identity.rotation.listGenerations(null)).at(-1)?.generation ?? 1
    const approved = await this.#change(actor, 'salt.rotation_approved', (rows, now) => {
      const row = rows.find(({ rotation_id }) => rotation_id === id)
      if (!row) throw new PulseError('not_found', `there is no rotation ${id}`)
      const { state } = describe(row, now)
      if (state !== 'requested') throw new PulseError('not_requested', `that rotation is ${state}`)
      if (row.requested_by === actor)
        throw new PulseError('own_request', 'you requested this rotation; another operator must approve it')
      return { ...row, approved_by: actor, generation: latest + 1 }
    })
    this.#job.wake()
    return approved
  }

  #change(
    actor: string,
    kind: string,
    edit: (rows: RotationRow[], now: number) => RotationRow,
  ): Promise<Rotation> {
    const { database, blocker, clock } = this.core
    if (actor === OWNER.name) {
      const advice = 'each operator needs a token of their own with the role rotate_salt'
      throw new PulseError(
        'forbidden',
        `admin.token makes every other token, so it is not one of the two; ${advice}`,
      )
    }
    const blocked = blocker()
    if (blocked)
      throw new PulseError(blocked.code, `central cannot record that now: ${blocked.message}`, 'unknown')
    return database.transaction(async (tx) => {
      await tx.exclusive(SECTION)
      const now = clock()
      const row = edit(await readAll(tx), now)
      await tx.insert(rotations, [row], 'replace')
      const { rotation_id, reason, generation } = row
      await appendRecords(tx, [metaEntry(kind, now, { rotation_id, reason, generation, actor })])
      return describe(row, now)
    })
  }

  /** Replicas may take the same step. Only the first to finish it moves the cursor and writes the record. */
  async #step(): Promise<number> {
    const { database, identity, blocker, clock } = this.core
    if (blocker()) return MINUTE
    const running = (await database.transaction(readAll)).find(
      (row) => describe(row, clock()).state === 'running',
    )
    if (!running) return MINUTE
    const { rotation_id, generation, cursor } = running
    if (cursor === null) await identity.rotation.rotateSalt(generation as number)
    const next = cursor === null ? '' : await renamePage(database, identity.rotation, cursor)

    await database.transaction(async (tx) => {
      const [row] = await tx.find(rotations, ['rotation_id'], [[rotation_id]], { lock: true })
      if (row?.cursor !== cursor || row.completed_at !== null) return
      const now = clock()
      await tx.insert(
        rotations,
        [next === null ? { ...row, completed_at: now } : { ...row, cursor: next }],
        'replace',
      )
      const kind = cursor === null ? 'salt.generation_created' : next === null && 'salt.rotation_completed'
      if (kind) await appendRecords(tx, [metaEntry(kind, now, { rotation_id, generation })])
    })
    return 0
  }
}
