import type { Bundle } from '../../../../contracts/bundle.ts'
import type { RefusalCount } from '../../../../protocols/telemetry/gateway.ts'
import { isAnonymous } from '../../../../protocols/telemetry/ids.ts'
import type { ItemResult } from '../../../../protocols/telemetry/receipt.ts'
import type { EnrolmentStatus } from '../../../people/identity/enrolment.ts'
import type { Person, SubjectId } from '../../../people/identity/identifiers.ts'
import { Consent } from '../../../people/subjects/consent.ts'
import { personAliasesOf, subjects } from '../../../people/subjects/subjects.ts'
import type { Transaction } from '../../../storage/db/database.ts'
import type { Row } from '../../../storage/db/table.ts'
import { type GroupContext, SubjectGone } from '../apply-items.ts'
import type { GroupResult, PreparedBatch } from '../group.ts'
import type { Reported } from '../rejections.ts'
import type { ValidatedItem } from '../validate.ts'
import { type Change, type Circumstances, changesIn, traitsIn } from './changes.ts'
import { GatewayItem, Refusals, Statement } from './items.ts'
import { SenderMemory, senderStatements } from './sender-memory.ts'

type Context = Pick<GroupContext, 'identities' | 'sandbox' | 'bundle'> & { recoveredAt: number }
type StatementRow = Row<typeof senderStatements>

/** One sender's memory of one person, for the length of a transaction. */
interface Remembered extends Pick<StatementRow, 'handle' | 'sender'> {
  person: Person
  stored: StatementRow | undefined
  memory: SenderMemory
  isErased: boolean
}

export interface Expansion {
  /** The batches, with each statement replaced by the ordinary items that say what it changes. */
  batches: (PreparedBatch & Reported)[]
  /** Stores what the senders said, and returns a result for each item that they sent. The subjects must be locked. */
  finish(handled: GroupResult['handled'], subjectIdOf: GroupResult['subjectIdOf']): Promise<ItemResult[][]>
}

const keyOf = ({ handle, sender }: Pick<StatementRow, 'handle' | 'sender'>): string => `${handle} ${sender}`

/** A guest's answers are remembered apart, since none of them is the account's when the two are merged. */
const senderOf = ({ item, context }: Statement, sandbox: string): string =>
  [sandbox, context.source, item.sender, isAnonymous(item.identity) && 'guest'].filter(Boolean).join(' ')

async function findRows(tx: Transaction, keys: Pick<StatementRow, 'handle' | 'sender'>[], lock = false) {
  const tuples = keys.map(({ handle, sender }) => [handle, sender])
  const rows = await tx.find(senderStatements, ['handle', 'sender'], tuples, { lock })
  return new Map(rows.map((row) => [keyOf(row), row]))
}

/** Reads, without a lock, the living subjects that these pseudonyms have in a sandbox. */
async function readSubjects(tx: Transaction, ids: (SubjectId | undefined)[], sandbox: string) {
  const aliases = await personAliasesOf(tx, [...new Set(ids.flatMap((id) => id ?? []))])
  const tuples = Array.from(new Set(aliases.map(({ origin }) => origin)), (origin) => [origin, sandbox])
  const rows = await tx.find(subjects, ['origin', 'sandbox'], tuples, {
    columns: ['key', 'origin', 'consent'],
  })
  const living = new Map(rows.filter(({ consent }) => consent !== null).map((row) => [row.origin, row]))
  return new Map(
    aliases.map(({ subject_id, origin }) => [subject_id as SubjectId | undefined, living.get(origin)]),
  )
}

/** An answer or a tenant enrols a new person, as a change of consent does. Nothing here brings an erased one back. */
async function admitAll(
  statements: Statement[],
  { identities }: Context,
): Promise<Map<Person, EnrolmentStatus>> {
  const enrols = new Map<Person, boolean>()
  for (const { item } of statements)
    enrols.set(item.identity, enrols.get(item.identity) || Boolean(item.consent ?? item.tenant))
  const statuses = await identities.admit(Array.from(enrols, ([person, enrols]) => ({ person, enrols })))
  return new Map(Array.from(enrols.keys(), (person, index) => [person, statuses[index] as EnrolmentStatus]))
}

/** Loads all that is needed to compare the statements with their senders' earlier ones, in bulk. */
async function loadCircumstances(tx: Transaction, statements: Statement[], context: Context) {
  const { identities, sandbox, recoveredAt } = context
  const statuses = await admitAll(statements, context)
  const about = statements.map((statement) => {
    const status = statuses.get(statement.item.identity) as EnrolmentStatus
    const traits = traitsIn(statement.item, statement.context.version)
    return { statement, status, traits, handle: status.handle, sender: senderOf(statement, sandbox) }
  })
  const rows = await findRows(tx, [...new Map(about.map((each) => [keyOf(each), each])).values()])
  const withTraits = about.filter(({ traits }) => traits.length > 0)
  const living = await readSubjects(
    tx,
    withTraits.map(({ status }) => status.pseudonym?.subject_id),
    sandbox,
  )
  // The hash is keyed, since an address or a name could otherwise be found by guessing.
  const digests = await identities.marks(
    withTraits.flatMap(({ handle, traits }) =>
      traits.map(({ name, value }) => ({
        handle,
        purpose: `trait ${name}`,
        change_id: JSON.stringify(value),
      })),
    ),
  )

  const remembered = new Map<string, Remembered>()
  const circumstances = new Map<Statement, Circumstances>()
  let nextDigest = 0
  for (const { statement, status, traits, handle, sender } of about) {
    const key = keyOf({ handle, sender })
    const stored = rows.get(key)
    const own = remembered.get(key) ?? {
      ...{ handle, sender, stored, person: statement.item.identity },
      memory: new SenderMemory(stored?.memory),
      isErased: status.tombstone !== null,
    }
    remembered.set(key, own)
    const consent = traits.length > 0 ? living.get(status.pseudonym?.subject_id)?.consent : undefined
    circumstances.set(statement, {
      ...{ status, sender, recoveredAt, memory: own.memory },
      consent: consent ? new Consent(consent) : undefined,
      traits: traits.map((trait) => ({ ...trait, digest: (digests[nextDigest++] as string).slice(0, 16) })),
    })
  }
  return { remembered: [...remembered.values()], circumstances }
}

async function save(
  tx: Transaction,
  remembered: Remembered[],
  subjectIdOf: GroupResult['subjectIdOf'],
  sandbox: string,
): Promise<void> {
  // The rows were read before the subjects were locked, to keep the order of locks that an erasure has.
  const current = await findRows(tx, remembered, true)
  const isOvertaken = (each: Remembered): boolean =>
    current.has(keyOf(each)) && current.get(keyOf(each))?.memory !== each.stored?.memory
  if (remembered.some(isOvertaken)) throw new SubjectGone()
  // A row that has gone meanwhile went with its person.
  const kept = remembered.filter((each) => !each.stored || current.has(keyOf(each)))

  const subjectOf = (each: Remembered): number => current.get(keyOf(each))?.subject ?? 0
  const unplaced = kept.filter((each) => subjectOf(each) === 0)
  const living = await readSubjects(
    tx,
    unplaced.map(({ person }) => subjectIdOf(person)),
    sandbox,
  )
  const rows = kept.flatMap((each) => {
    const { handle, sender, stored, memory, person, isErased } = each
    const subject = subjectOf(each) || (living.get(subjectIdOf(person))?.key ?? 0)
    if (subject === 0) memory.forgetAllButAnswers()
    const row = { handle, sender, subject, memory: memory.serialise() }
    const isKept = subject > 0 || stored || (isErased && memory.hasRefusal)
    return isKept && (row.memory !== stored?.memory || subject !== stored.subject) ? [row] : []
  })
  await tx.insert(senderStatements, rows, 'replace')
}

/** A tenant travels on a change of consent that changes nothing. */
function tenantOf({ item: { identity, tenant, is_public }, context }: Statement): ValidatedItem[] {
  if (tenant === undefined || is_public || !context.version) return []
  const unchanged = { grants: [], grantedAt: 0, revocations: [], revokedAt: 0, revocationId: '' }
  return [
    {
      kind: 'consent',
      person: identity,
      tenant,
      source: context.source,
      ...unchanged,
      result: { status: 'applied' },
    },
  ]
}

const known = (counts: RefusalCount[], bundle: Bundle | undefined): RefusalCount[] =>
  counts.map((count) => ({
    ...count,
    event_type: bundle?.eventsByEveryName.get(count.event_type)?.name ?? '',
  }))

/** Replaces the items that only a gateway sends. Returns undefined if the batches have none. */
export async function expandGatewayItems(
  tx: Transaction,
  due: PreparedBatch[],
  context: Context,
): Promise<Expansion | undefined> {
  const own = due.flatMap(({ items }) => items.filter((item) => item instanceof GatewayItem))
  if (own.length === 0) return undefined
  const statements = own.filter((item) => item instanceof Statement)
  const { remembered, circumstances } = await loadCircumstances(tx, statements, context)

  const expansions = new Map<ValidatedItem, { changes: Change[]; count: number }>()
  const batches = due.map((batch): PreparedBatch & Reported => {
    const items: ValidatedItem[] = []
    let reported: RefusalCount[] = []
    for (const item of batch.items) {
      if (item instanceof Statement) {
        const changes = changesIn(item, circumstances.get(item) as Circumstances)
        const added = [...changes.map((change) => item.validate(change.item)), ...tenantOf(item)]
        expansions.set(item, { changes, count: added.length })
        items.push(...added)
      } else if (!(item instanceof Refusals)) items.push(item)
      // A refused batch comes again, with its counts.
      else if (!batch.refusal) reported = reported.concat(known(item.counts, context.bundle))
    }
    return { ...batch, items, reported }
  })

  const finish: Expansion['finish'] = async (handled, subjectIdOf) => {
    const results = due.map(({ items }, index) => {
      const all = handled[index]?.results as ItemResult[]
      let next = 0
      return items.map((item) => {
        if (!(item instanceof GatewayItem)) return all[next++] as ItemResult
        const { changes = [], count = 0 } = expansions.get(item) ?? {}
        for (const [at, { undo }] of changes.entries())
          if (all[next + at]?.reason === 'consent_missing') undo?.()
        next += count
        return item.result
      })
    })
    await save(tx, remembered, subjectIdOf, context.sandbox)
    return results
  }
  return { batches, finish }
}
