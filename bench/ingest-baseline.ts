// The least that an ingest server can do: check one signature a batch and insert its events, as durably
// as central does and with the same group commit. It runs as a process of its own, as central does.

import { createPublicKey, verify } from 'node:crypto'
import Sqlite from 'better-sqlite3'
import { fastify } from 'fastify'

interface Event {
  identity: string
  event_type: string
  event_id: string
  emitted_at: string
  fields: object
}

const [file, publicKeyHex] = process.argv.slice(2) as [string, string]
const x = Buffer.from(publicKeyHex, 'hex').toString('base64url')
const key = createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } })

const database = new Sqlite(file)
database.exec(`
  pragma journal_mode = WAL;
  pragma synchronous = FULL;
  pragma cache_size = -65536;
  pragma wal_autocheckpoint = 16384;
  create table events (event_id text unique, identity text, event_type text, emitted_at text, fields text)`)
const insert = database.prepare('insert or ignore into events values (?, ?, ?, ?, ?)')

let waiting: { items: Event[]; answer(results: object[]): void }[] = []

const store = database.transaction((batches: typeof waiting) =>
  batches.map(({ items }) =>
    items.map(({ event_id, identity, event_type, emitted_at, fields }) => {
      const { changes } = insert.run(event_id, identity, event_type, emitted_at, JSON.stringify(fields))
      return { status: changes ? 'accepted' : 'duplicate' }
    }),
  ),
)

function commit(): void {
  const group = waiting
  waiting = []
  for (const [index, results] of store(group).entries()) group[index]?.answer(results)
}

const server = fastify()
server.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_request, body, done) =>
  done(null, body),
)
server.post<{ Body: Buffer }>('/api/events/ingest', async ({ body, headers }, reply) => {
  if (!verify(null, body, key, Buffer.from(String(headers['pulse-signature']), 'base64url'))) {
    return reply.code(401).send()
  }
  const results = await new Promise((answer) => {
    if (waiting.push({ items: JSON.parse(body.toString()).items, answer }) === 1) setImmediate(commit)
  })
  return reply.code(207).send({ results })
})
process.send?.(await server.listen({ host: '127.0.0.1', port: 0 }))
