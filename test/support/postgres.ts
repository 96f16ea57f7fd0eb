import { randomBytes } from 'node:crypto'
import pg from 'pg'
import { afterAll } from 'vitest'

const server = process.env.PULSE_TEST_POSTGRES
const made = []

async function run(sql) {
  const client = new pg.Client(server)
  await client.connect()
  await client.query(sql).finally(() => client.end())
}

afterAll(async () => {
  for (const name of made) await run(`drop database ${name} with (force)`)
})

async function newDatabase() {
  const name = `pulse_test_${randomBytes(6).toString('hex')}`
  await run(`create database ${name}`)
  made.push(name)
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
