import { join } from 'node:path'
import type { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { actionsSchema } from './actions/outbox.ts'
import { auditSchema } from './audit/tables.ts'
import type { CentralConfig } from './config.ts'
import type { Database } from './db/database.ts'
import { openDatabase } from './db/open.ts'
import { isBoundTo, migrate } from './db/schema.ts'
import { decisionsSchema } from './decisions/tables.ts'
import { featuresSchema } from './features/store.ts'
import { IdentityMapping } from './identity/mapping.ts'
import { ingestSchema } from './ingest/streams.ts'
import { subjectsSchema } from './subjects/subjects.ts'

const SCHEMAS = [auditSchema, subjectsSchema, featuresSchema, actionsSchema, decisionsSchema, ingestSchema]

export interface Storage {
  database: Database
  identities: IdentityMapping
  close(): Promise<void>
}

/** Opens central's two databases, and makes sure that they belong to the network and to each other. */
export async function openStorage(
  dir: string,
  config: CentralConfig,
  network: Id,
  identityKey: Uint8Array,
): Promise<Storage> {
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
  try {
    await migrate(database, SCHEMAS, "central's database")
    if (!(await isBoundTo(database, 'network', network))) {
      throw new PulseError('wrong_network', "central's database belongs to another network")
    }
    const identities = await IdentityMapping.open(identityDatabase, identityKey)
    // With another mapping, everyone would get a new pseudonym and lose their consent and history.
    if (!(await isBoundTo(database, 'identity_mapping', identities.fingerprint))) {
      throw new PulseError('wrong_database', "central's database was used with another identity database")
    }
    return { database, identities, close }
  } catch (error) {
    await close()
    throw error
  }
}
