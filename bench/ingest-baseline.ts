// The least that an ingest server can do: check one signature a batch and insert its events, as durably
// as central does and with the same group commit. It runs as a process of its own, as central does.

import { createPublicKey, type KeyObject, verify } from 'node:crypto'
import { setImmediate } from 'node:timers/promises'
import Sqlite from 'better-sqlite3'
import { fastify } from 'fastify'
import pg from 'pg'

type Row = [event_id: string, identity: string, event_type: string, emitted_at: string, fields: string]

/** Commits the rows, and says of each whether it was new. */
type Store = (rows: Row[]) => boolean[] | Promise<boolean[]>

const TABLE =
  'create table events (event_id text unique, identity text, event_type text, emitted_at text, fields text)'

function sqliteStore(file: string): Store {
  const database = new Sqlite(file).exec(`
    pragma journal_mode = WAL;
    pragma synchronous = FULL;
    pragma cache_size = -65536;
    pragma wal_autocheckpoint = 16384;
    ${TABLE}`)
  const insert = database.prepare('insert or ignore into events values (?, ?, ?, ?, ?)')
  return database.transaction((rows: Row[]) => rows.map((row) => insert.run(...row).changes > 0))
}

/** One prepared statement for the whole group, and so one round trip. */
async function postgresStore(url: string): Promise<Store> {
  const client = new pg.Client(url)
  await client.connect()
  await client.query(TABLE)
  const columns = [0, 1, 2, 3, 4]
  const text = `insert into events select * from unnest(${columns.map((at) => `$${at + 1}::text[]`)})
    on conflict do nothing returning event_id`
  return async (rows) => {
    const values = columns.map((at) => rows.map((row) => row[at]))
    const added = new Set((await client.query({ name: 'add', text, values, rowMode: 'array' })).rows.flat())
    return rows.map(([id]) => added.delete(id))
  }
}

const place = process.argv[2] as string
const store = place.startsWith('postgres:') ? await postgresStore(place) : sqliteStore(place)

const waiting: { rows: Row[]; answer(areNew: boolean[]): void }[] = []

async function drain(): Promise<void> {
  while (waiting.length > 0) {
    await setImmediate()
    const group = [...waiting]
    const areNew = await store(group.flatMap(({ rows }) => rows))
    for (const { rows, answer } of waiting.splice(0, group.length)) answer(areNew.splice(0, rows.length))
  }
}

const keys = new Map<string, KeyObject>()

function keyOf(signer: string): KeyObject {
  if (!keys.has(signer)) {
    const x = Buffer.from(signer.slice('ed25519:'.length), 'hex').toString('base64url')
    keys.set(signer, createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } }))
  }
  return keys.get(signer) as KeyObject
}

const server = fastify()
server.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
  done(null, body),
)
server.post<{ Body: Buffer; Headers: Record<'signer' | 'signature', string> }>(
  '/api/events/ingest',
  async ({ body, headers: { signer, signature } }, reply) => {
    if (!verify(null, body, keyOf(signer), Buffer.from(signature, 'base64url'))) return reply.code(401).send()
    const rows: Row[] = []
    for (const { event_id, identity = signer, event_type, emitted_at, fields } of JSON.parse(`${body}`).items)
      rows.push([event_id, identity, event_type, emitted_at, JSON.stringify(fields)])
    const areNew = await new Promise<boolean[]>((answer) => {
      if (waiting.push({ rows, answer }) === 1) void drain()
    })
    return reply
      .code(207)
      .send({ results: areNew.map((isNew) => ({ status: isNew ? 'accepted' : 'duplicate' })) })
  },
)
process.send?.(await server.listen({ host: '127.0.0.1', port: 0 }))
