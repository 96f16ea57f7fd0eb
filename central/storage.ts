import { randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import type { CentralConfig } from './config.ts'
import type { Database } from './db/database.ts'
import { openDatabase } from './db/open.ts'
import { bind, migrate } from './db/schema.ts'
import { clientsOver, type IdentityClients } from './identity/callers.ts'
import { IdentityService, type ServiceInit } from './identity/service.ts'
import { SCHEMAS } from './schemas.ts'

export interface Storage {
  database: Database
  identityDatabase: Database
  identity: IdentityClients
  close(): Promise<void>
}

export async function openDatabases(dir: string, config: CentralConfig): Promise<Omit<Storage, 'identity'>> {
  if (config.database && config.database === config.identity_database) {
    throw new PulseError(
      'config',
      'identity mapping needs a database of its own; give it another URL',
      'usage',
    )
  }
  const database = await openDatabase(config.database, join(dir, 'central.sqlite'))
  const identityDatabase = await openDatabase(config.identity_database, join(dir, 'identity.sqlite'))
  const close = async (): Promise<void> => {
    await Promise.all([identityDatabase.close(), database.close()])
  }
  return { database, identityDatabase, close }
}

/** A folder keeps to its first database. A start that lacks the URL must not begin a second history. */
export async function claimDatabase(dir: string, database: Database): Promise<void> {
  const file = join(dir, 'database.id')
  const id = await bind(database, 'id', randomUUID())
  if (!existsSync(file)) await writeFile(file, `${id}\n`, { flush: true })
  if ((await readFile(file, 'utf8')).trim() !== id) {
    const advice = `Check central.database and PULSE_DATABASE. To begin again with an empty one, delete ${file}`
    throw new PulseError('wrong_database', `this is not the database that central has been using. ${advice}`)
  }
}

/** Opens central's two databases, and makes sure that they belong to the folder, the network and each other. */
export async function openStorage(
  dir: string,
  config: CentralConfig,
  network: Id,
  identityKey: Uint8Array,
  context: Pick<ServiceInit, 'clock' | 'log'>,
): Promise<Storage> {
  const databases = await openDatabases(dir, config)
  const { database, identityDatabase } = databases
  let opened: IdentityService | undefined
  const close = async (): Promise<void> => {
    await opened?.stop()
    await databases.close()
  }
  try {
    await migrate(database, SCHEMAS, "central's database")
    if ((await bind(database, 'network', network)) !== network) {
      throw new PulseError('wrong_network', "central's database belongs to another network")
    }
    await claimDatabase(dir, database)
    const service = await IdentityService.open({
      ...context,
      database: identityDatabase,
      masterKey: identityKey,
      config: config.identity,
    })
    opened = service
    // With another mapping, everyone would get a new pseudonym and lose their consent and history.
    if ((await bind(database, 'identity_mapping', service.fingerprint)) !== service.fingerprint) {
      throw new PulseError('wrong_database', "central's database was used with another identity database")
    }
    return { ...databases, identity: clientsOver((call) => service.handle(call)), close }
  } catch (error) {
    await close()
    throw error
  }
}
