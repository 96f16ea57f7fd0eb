import { isAbsolute, relative, resolve } from 'node:path'
import type { OpenBackup, Part } from '../daemon/backup/backup.ts'
import type { BackupConfig } from '../daemon/backup/config.ts'
import { FileFrame, fileFrame } from '../daemon/backup/node-part.ts'
import { PulseError } from '../protocols/errors.ts'
import { parse } from '../protocols/parse.ts'
import { type AuditState, setFlag } from './audit/state.ts'
import type { CentralConfig } from './config.ts'
import { dump, load } from './db/transfer.ts'
import type { Journal } from './identity/journal.ts'
import { identitySchema } from './identity/tables.ts'
import { SCHEMAS } from './schemas.ts'
import { claimDatabase, openDatabases, type Storage } from './storage.ts'

export const IDENTITY_KEY_FILE = 'identity.key'
const IDENTITY_OPERATORS = 2

function isWithin(folder: string, path: string): boolean {
  const way = relative(folder, path)
  return !way.startsWith('..') && !isAbsolute(way)
}

interface BackupInit {
  dir: string
  config: CentralConfig
  storage: Storage
  state: AuditState
  journal: Journal | undefined
}

/** Identity mapping is read last, so that it knows every subject that central's part does. */
export function centralParts(
  { dir, config, storage, state, journal }: BackupInit,
  backup: BackupConfig,
): Part[] {
  const journalDir = resolve(dir, config.journal_dir ?? '')
  if (!journal || [dir, resolve(dir, backup.dir ?? '')].some((folder) => isWithin(folder, journalDir))) {
    const problem = "set central.journal_dir to a place outside the node's folder and the backups"
    throw new PulseError('config', `${problem}; without it a restore would undo revocations`, 'usage')
  }
  if (backup.identity_keys.length < IDENTITY_OPERATORS) {
    throw new PulseError(
      'config',
      `backup.identity_keys needs the keys of ${IDENTITY_OPERATORS} operators`,
      'usage',
    )
  }
  return [
    {
      name: 'central',
      custody: { keys: backup.keys, operators: 1 },
      async *frames() {
        await state.inTurn(() => state.update((tx) => setFlag(tx, 'journal', journal.id)))
        yield* dump(storage.database)
      },
    },
    {
      name: 'identity',
      custody: { keys: backup.identity_keys, operators: IDENTITY_OPERATORS },
      async *frames() {
        yield await fileFrame(dir, IDENTITY_KEY_FILE)
        yield* dump(storage.identityDatabase)
      },
    },
  ]
}

/** Fills two empty databases, both or neither, marked as restored. Returns identity mapping's key file. */
export async function restoreCentral(
  backup: OpenBackup,
  dir: string,
  config: CentralConfig,
): Promise<Uint8Array> {
  const { database, identityDatabase, close } = await openDatabases(dir, config)
  const central = backup.frames('central')[Symbol.asyncIterator]()
  const identity = backup.frames('identity')[Symbol.asyncIterator]()
  try {
    const { bytes } = parse(FileFrame, (await identity.next()).value, 'the identity part')
    await identityDatabase.transaction(async (outer) => {
      await load(outer, identityDatabase, {
        frames: identity,
        schemas: [identitySchema],
        what: "identity mapping's database",
      })
      await database.transaction(async (tx) => {
        await load(tx, database, { frames: central, schemas: SCHEMAS, what: "central's database" })
        await setFlag(tx, 'restored', { taken_at: backup.summary.taken_at })
      })
    })
    await claimDatabase(dir, database)
    return bytes
  } finally {
    await Promise.all([central.return?.(), identity.return?.(), close()])
  }
}
