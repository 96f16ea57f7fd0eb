import { randomBytes } from 'node:crypto'
import pg from 'pg'
import { afterThisFile } from './cleanup.ts'

const server = process.env.PULSE_TEST_POSTGRES

async function run(sql) {
  const client = new pg.Client(server)
  await client.connect()
  await client.query(sql).finally(() => client.end())
}

async function newDatabase() {
  const name = `pulse_test_${randomBytes(6).toString('hex')}`
  await run(`create database ${name}`)
  afterThisFile(() => run(`drop database ${name} with (force)`))
  return Object.assign(new URL(server), { pathname: name }).href
}

/** For `describe.for`. `urls` gives central's two database settings. */
export const DATABASES = [
  { name: 'SQLite', isMissing: false, urls: async () => ({}) },
  {
    name: 'PostgreSQL',
    isMissing: !server,
    urls: async () => ({ database: await newDatabase(), identity_database: await newDatabase() }),
  },
]
