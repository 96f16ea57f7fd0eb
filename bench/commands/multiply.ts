import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { IdentityCipher } from '../../central/people/identity/cipher.ts'
import { newRow } from '../../central/people/identity/store.ts'
import { NodeFolder } from '../../cli/node/folder.ts'
import { hashBody, hashHeader, hashRecordId, packHeader } from '../../protocols/audit/header.ts'
import type { PublicKey } from '../../protocols/crypto/keys.ts'
import type { Identity } from '../../protocols/telemetry/batch.ts'

// Grows a stopped central by writing copies of its rows, which is some twenty times cheaper than ingesting them.

/** Runs `work` with no journal and no syncing. The indexes are built afterwards, which is faster. */
function bulk(file: string, work: (sqlite: Sqlite.Database) => void): void {
  const sqlite = new Sqlite(file).unsafeMode()
  for (const pragma of ['journal_mode = OFF', 'synchronous = OFF', 'cache_size = -1000000'])
    sqlite.pragma(pragma)
  const indexes = sqlite
    .prepare<[], { name: string; sql: string }>(
      "select name, sql from sqlite_schema where type = 'index' and sql is not null",
    )
    .all()
  sqlite.transaction(() => {
    for (const { name } of indexes) sqlite.exec(`drop index "${name}"`)
    work(sqlite)
    for (const { sql } of indexes) sqlite.exec(sql)
  })()
  sqlite.close()
}

/** Enrols the new people, and returns their pseudonyms. */
function enrol(sqlite: Sqlite.Database, cipher: IdentityCipher, count: number): string[] {
  const sealed = sqlite.prepare('select sealed from salt_generations').pluck().get() as Buffer
  const salt = { generation: 1, salt: cipher.unseal(sealed, 'salt/1') }
  const insert = sqlite.prepare('insert into identities values (@lookup, @subject_id, @generation, @sealed)')
  return Array.from({ length: count }, (_, number) => {
    const row = newRow(cipher, salt, `copy-${number}` as Identity)
    insert.run(row)
    return row.subject_id
  })
}

/** The first eight of a ULID's random characters hold the copy's number instead. */
const copiedId = (column: string): string =>
  `substr(${column}, 1, 10) || printf('%08d', copy) || substr(${column}, 19)`

/** Copies every table with a `subject` column. The subject of key `k` has the copies `k + copy * people`. */
function copyPersonalRows(sqlite: Sqlite.Database, people: number): void {
  const tables = sqlite
    .prepare("select name from sqlite_schema where type = 'table'")
    .pluck()
    .all() as string[]
  const changed: Record<string, string> = {
    subject: `subject + copy * ${people}`,
    subject_id: `(select subject_id from subjects where key = subject + copy * ${people})`,
    decision_id: copiedId('decision_id'),
  }
  for (const table of tables) {
    const all = (sqlite.pragma(`table_info("${table}")`) as { name: string }[]).map(({ name }) => name)
    if (!all.includes('subject')) continue
    const columns = all.filter((name) => name !== 'position')
    sqlite.exec(`
      create temp table originals as select * from "${table}";
      insert into "${table}" (${columns.map((name) => `"${name}"`)})
        select ${columns.map((name) => changed[name] ?? `"${name}"`)} from copies cross join originals;
      drop table originals`)
  }
}

/** Gives each copy of a decision its audit record, at the end of the hash chain. */
function copyAuditRecords(
  sqlite: Sqlite.Database,
  people: number,
  copies: number,
  pseudonyms: string[],
): void {
  type Original = Record<'record_id' | 'audit_class' | 'body' | 'subject_id', string> &
    Record<'recorded_at' | 'subject', number>
  const originals = sqlite
    .prepare<[], Original>(
      'select * from audit_records join decisions on decision_id = record_id order by position',
    )
    .all()
  const head = sqlite.prepare('select * from audit_head').get() as { size: number; last_hash: Uint8Array }
  const insert = sqlite.prepare('insert into audit_records values (?, ?, ?, ?, ?, ?, ?)')
  const salt = randomBytes(16)
  for (let copy = 1; copy < copies; copy++)
    for (const { record_id, audit_class, recorded_at, subject, subject_id, body } of originals) {
      const id = record_id.slice(0, 10) + String(copy).padStart(8, '0') + record_id.slice(18)
      const pseudonym = pseudonyms[subject - 1 + (copy - 1) * people] as string
      const text = body.replace(record_id, id).replace(subject_id, pseudonym)
      const header = packHeader(head.size, head.last_hash, hashRecordId(id), hashBody(salt, text))
      insert.run(head.size++, id, header, audit_class, recorded_at, salt, text)
      head.last_hash = hashHeader(header)
    }
  sqlite.prepare('update audit_head set size = @size, last_hash = @last_hash').run(head)
}

/** Every second person gets a device. Nobody has its key. */
function addDevices(sqlite: Sqlite.Database, service: PublicKey): void {
  const rows = `select lower(hex(randomblob(32))), hex(randomblob(13)), key, subject_id, 1, @service, @now, @now, null`
  sqlite
    .prepare(`insert into devices ${rows} from subjects where key % 2 = 0`)
    .run({ service, now: Date.now() })
  sqlite.exec('insert into device_keys select key_id, null from devices order by key_id')
}

/** Leaves central with `copies` times its people, each with their events, decisions, actions and audit records. */
export async function multiply(dir: string, copies: number, service: PublicKey): Promise<void> {
  const cipher = await IdentityCipher.open(await new NodeFolder(dir).readIdentityKey())
  const numbers = `create temp table copies as select value as copy from json_each('${JSON.stringify([...Array(copies).keys()].slice(1))}')`
  let [people, pseudonyms] = [0, [] as string[]]
  bulk(join(dir, 'identity.sqlite'), (sqlite) => {
    people = sqlite.prepare('select count(*) from identities').pluck().get() as number
    pseudonyms = enrol(sqlite, cipher, people * (copies - 1))
    // A busy central logs an access for about every ten events.
    sqlite.exec(`${numbers}; insert into access_audit (at, caller, operation, reason, count, outcome)
      select at, caller, operation, reason, count, outcome
      from (select * from access_audit order by position desc limit 1), copies, (select 1 from identities limit ${people})`)
  })
  bulk(join(dir, 'central.sqlite'), (sqlite) => {
    sqlite.exec(numbers)
    const insert =
      sqlite.prepare(`insert into subjects (key, origin, subject_id, generation, sandbox, consent)
      select ?, @id, @id, generation, sandbox, consent from subjects where key = ?`)
    for (const [index, id] of pseudonyms.entries())
      insert.run(people + index + 1, (index % people) + 1, { id })
    copyAuditRecords(sqlite, people, copies, pseudonyms)
    copyPersonalRows(sqlite, people)
    addDevices(sqlite, service)
  })
}
