import { existsSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import { auditFlags } from '../../central/audit/tables.ts'
import type { CentralConfig } from '../../central/config.ts'
import { marksIn } from '../../central/people/identity/journal.ts'
import { identitySchema } from '../../central/people/identity/tables.ts'
import { SCHEMAS } from '../../central/schemas.ts'
import { explainDamage, isDamage } from '../../central/storage/db/damage.ts'
import type { Database, Transaction } from '../../central/storage/db/database.ts'
import { behindProblem, compareMarks } from '../../central/storage/db/guard.ts'
import { readMarkFile } from '../../central/storage/db/mark-file.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { boundTo, type DatabaseSchema, refuseNewer, storedVersions } from '../../central/storage/db/schema.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { CommitMark, CommitMarks } from '../../protocols/exchanges/check-in.ts'
import type { DoctorFinding } from './finding.ts'

const check = 'database'

interface DatabaseToCheck {
  what: string
  url: string | undefined
  file: string
  schemas: DatabaseSchema[]
  /** Whether central has been started before. If so, `id` is the id that this database must have, if any. */
  isUsed: boolean
  id?: string
  /** The commits that the database must contain. */
  marks: CommitMark[]
  /** Whether central is waiting for a recovery, and so is known to lack commits. */
  isRestored(tx: Transaction): Promise<boolean>
}

async function inspect(
  database: Database | undefined,
  { what, schemas, isUsed, id, marks, isRestored }: DatabaseToCheck,
): Promise<string> {
  await database?.checkFiles?.()
  const tables = (await database?.transaction((tx) => tx.tables())) ?? []
  const isEmpty = !database || !tables.some(({ name }) => name === 'schema_versions')
  if (isEmpty && !isUsed) return `${what} is empty, and the first start will fill it`
  if (isEmpty || (id && (await boundTo(database, 'id')) !== id))
    throw new PulseError('wrong_database', `${what} is not the one that central has been using`)
  refuseNewer(await database.transaction(storedVersions), schemas, what)
  if (await database.transaction(isRestored))
    throw new PulseError('restored', `${what} was restored; with central running, run \`pulse-node recover\``)
  const isCounted = tables.some(({ name }) => name === 'commits')
  const older = behindProblem(
    what,
    isCounted ? (await database.transaction((tx) => compareMarks(tx, marks))).lacking : marks,
  )
  if (older) throw new PulseError(older.code, older.message)
  return `${what} answers`
}

async function checkOne(target: DatabaseToCheck): Promise<DoctorFinding> {
  const { what, url, file } = target
  let database: Database | undefined
  try {
    // A reader would accept a PostgreSQL server that the node cannot write to.
    if (url || existsSync(file)) database = await openDatabase(url, file, { isReader: !url })
    return { check, status: 'ok', message: await inspect(database, target) }
  } catch (cause) {
    const error = explainDamage(what, cause)
    if (isDamage(error) || ['database_behind', 'restored'].includes(Object(error).code))
      return { check, status: 'failed', message: messageOf(error) }
    const message =
      error instanceof PulseError ? error.message : `${what}: ${messageOf(error) || String(error)}`
    const advice =
      'check its server, and its URL in config.yaml, PULSE_DATABASE or PULSE_IDENTITY_DATABASE. If it is lost, restore a backup'
    return { check, status: 'failed', message, advice }
  } finally {
    await database?.close()
  }
}

/** Checks central's databases. It only reads, so it is safe while central is running. */
export async function* checkDatabases(dir: string, config: CentralConfig): AsyncGenerator<DoctorFinding> {
  const idFile = join(dir, 'database.id')
  const id = existsSync(idFile) ? (await readFile(idFile, 'utf8')).trim() : undefined
  const isUsed = id !== undefined
  const file = join(dir, 'central.sqlite')
  const journal = config.journal_dir && resolve(dir, config.journal_dir)
  const kept = [
    readMarkFile(dir),
    ...(journal && existsSync(journal) ? (await marksIn(journal)).values() : []),
  ]
  const marks = kept.flatMap(({ central }) => central ?? [])
  let isRestored = false
  yield checkOne({
    what: "central's database",
    url: config.database,
    file,
    schemas: SCHEMAS,
    isUsed,
    id,
    marks,
    async isRestored(tx) {
      isRestored = (await tx.find(auditFlags, ['name'], [['restored']])).length > 0
      return isRestored
    },
  })
  if (!config.identity.url)
    yield checkIdentityDatabase(dir, config.identity_database, kept, isUsed, isRestored)
}

export function checkIdentityDatabase(
  dir: string,
  url: string | undefined,
  kept: CommitMarks[] = [readMarkFile(dir)],
  isUsed = kept.some(({ identity }) => identity),
  isRestored = false,
): Promise<DoctorFinding> {
  const marks = kept.flatMap(({ identity }) => identity ?? [])
  const file = join(dir, 'identity.sqlite')
  return checkOne({
    what: "identity mapping's database",
    url,
    file,
    schemas: [identitySchema],
    isUsed,
    marks,
    isRestored: async () => isRestored,
  })
}
