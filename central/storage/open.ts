import { randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { readFile, rm, writeFile } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import type { Problem } from '../../daemon/role.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import type { CentralConfig } from '../config.ts'
import type { CentralMetrics } from '../monitoring/metrics.ts'
import { clientsOver, type IdentityClients } from '../people/identity/callers.ts'
import { Journal } from '../people/identity/journal.ts'
import { RemoteMapping, wrongMapping } from '../people/identity/remote.ts'
import { IdentityService, type IdentityServiceInit } from '../people/identity/service.ts'
import { SCHEMAS } from '../schemas.ts'
import type { Database } from './db/database.ts'
import { DatabaseGuard } from './db/guard.ts'
import { MarkFile } from './db/mark-file.ts'
import { openDatabase } from './db/open.ts'
import { bindOnce, boundTo, migrate } from './db/schema.ts'
import type { Table } from './db/table.ts'
import type { Watermark } from './db/watermark.ts'

const MAPPING = 'identity_mapping'

/**
 * Writes to these tables, and to any with a `subject` column, must never be lost unnoticed. Nodes' reports
 * and the like may be.
 */
const COUNTED = new Set(['subjects', 'erasures', 'audit_records', 'audit_epochs'])
const counts = ({ name, columns }: Table): boolean => 'subject' in columns || COUNTED.has(name)

/** The state of identity mapping's database, whether that runs inside central or by itself. */
interface MappingState {
  watermark: Watermark
  blocker: Problem | undefined
  outage?: Problem | undefined
  check(): Promise<void>
}

export interface CentralStorage {
  database: Database
  guard: DatabaseGuard
  mapping: MappingState
  watermarks: Record<'central' | 'identity', Watermark>
  markFile: MarkFile
  /** This is undefined when identity mapping runs by itself. */
  identityDatabase: Database | undefined
  identity: IdentityClients
  close(): Promise<void>
}

export function openOwnDatabase(dir: string, config: CentralConfig, hasThread = false): Promise<Database> {
  if (config.database && config.database === config.identity_database)
    throw new PulseError(
      'config',
      'identity mapping needs a database of its own; give it another URL',
      'usage',
    )
  if (config.identity.url && config.identity_database) {
    const message = "with central.identity.url, central must not know identity mapping's database"
    throw new PulseError('config', `${message}; remove identity_database`, 'usage')
  }
  return openDatabase(config.database, join(dir, 'central.sqlite'), { hasThread })
}

/** Opens the journal in `journal_dir`, or else a local one. */
export async function openJournal(
  dir: string,
  { journal_dir }: CentralConfig,
  replica: string,
): Promise<Journal> {
  const local = resolve(dir, 'local-journal')
  if (!journal_dir) return Journal.open(local, replica, { isLocal: true })
  // An old local journal is deleted, because no later erasure would reach it.
  if (resolve(dir, journal_dir) !== local) await rm(local, { recursive: true, force: true })
  return Journal.open(resolve(dir, journal_dir), replica)
}

/**
 * Ties a node's folder to its first database, so that a start without the database URL does not begin a
 * second history.
 */
export async function claimDatabase(dir: string, database: Database): Promise<void> {
  const file = join(dir, 'database.id')
  const id = await bindOnce(database, 'id', randomUUID())
  if (!existsSync(file)) await writeFile(file, `${id}\n`, { flush: true })
  if ((await readFile(file, 'utf8')).trim() !== id) {
    const advice = `Check central.database and PULSE_DATABASE. If it is lost, restore a backup (pulse-node restore). To begin again with an empty one, delete ${file}, start, and run \`pulse-node recover --own-restore\``
    throw new PulseError('wrong_database', `this is not the database that central has been using. ${advice}`)
  }
}

/**
 * Opens central's database and identity mapping, and makes sure that they belong to the folder, the network and
 * each other. `key` is `identity.key`, or `callers.key` when identity mapping runs by itself.
 */
export async function openStorage(
  dir: string,
  config: CentralConfig,
  network: Id,
  key: Uint8Array,
  {
    journal,
    metrics,
    hasSqliteThread,
    node = 'central',
    ...context
  }: Pick<IdentityServiceInit, 'mayDelete' | 'clock' | 'log' | 'node'> & {
    journal?: Journal
    metrics?: CentralMetrics
    hasSqliteThread?: boolean | undefined
  },
): Promise<CentralStorage> {
  const database = await openOwnDatabase(dir, config, hasSqliteThread)
  let identityDatabase: Database | undefined
  let service: IdentityService | undefined
  let markFile: MarkFile | undefined
  const close = async (): Promise<void> => {
    await service?.stop()
    await Promise.all([identityDatabase?.close(), database.close()])
    markFile?.close()
  }
  try {
    const what = "central's database"
    await migrate(database, SCHEMAS, what)
    if ((await bindOnce(database, 'network', network)) !== network)
      throw new PulseError('wrong_network', "central's database belongs to another network")
    await claimDatabase(dir, database)

    let mapping: Pick<RemoteMapping, 'handle'>
    let state: MappingState
    let fingerprint: string
    const known = await boundTo(database, MAPPING)
    if (config.identity.url) {
      // Only the first start needs identity mapping to be up.
      const remote = new RemoteMapping(config.identity.url, key, context.clock, known)
      ;[mapping, state, fingerprint] = [remote, remote, known ?? (await remote.greet())]
    } else {
      const file = join(dir, 'identity.sqlite')
      // A new file in the place of a lost one would pass for an older copy of it.
      if (known && !config.identity_database && !existsSync(file)) throw wrongMapping()
      identityDatabase = await openDatabase(config.identity_database, file)
      service = await IdentityService.open({
        ...context,
        node,
        database: identityDatabase,
        masterKey: key,
        config: config.identity,
      })
      ;[mapping, state, fingerprint] = [service, service.guard, service.fingerprint]
    }
    // With another mapping, everyone would get a new pseudonym and lose their consent and history.
    if ((await bindOnce(database, MAPPING, fingerprint)) !== fingerprint) throw wrongMapping()
    const identity = clientsOver((call) => {
      const answer = () => mapping.handle(call, async (facts) => journal?.appendFacts(facts))
      return metrics ? metrics.timeIdentity(call, answer) : answer()
    })
    const guard = new DatabaseGuard({ database, what, node, counts, clock: context.clock })
    const watermarks = { central: guard.watermark, identity: state.watermark }
    markFile = new MarkFile(dir)
    return {
      database: guard.database,
      guard,
      mapping: state,
      watermarks,
      markFile,
      identityDatabase,
      identity,
      close,
    }
  } catch (error) {
    await close()
    throw error
  }
}
