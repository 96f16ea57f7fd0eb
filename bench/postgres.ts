import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync } from 'node:fs'
import { chown, mkdtemp, rm } from 'node:fs/promises'
import { type AddressInfo, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import pg from 'pg'

/** Debian keeps the server's programs here, and off the PATH. */
const VERSIONS = '/usr/lib/postgresql'

function program(name: string): string {
  const [newest] = existsSync(VERSIONS) ? readdirSync(VERSIONS).sort((a, b) => Number(b) - Number(a)) : []
  return newest ? join(VERSIONS, newest, 'bin', name) : name
}

/** PostgreSQL refuses to run as root. */
function owner(): { uid: number; gid: number } | undefined {
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'postgres'], { encoding: 'utf8' }))
  return process.getuid?.() === 0 ? { uid: id('-u'), gid: id('-g') } : undefined
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

/** A throwaway server on loopback with its stock settings, under which every commit waits for the disk. */
export async function startPostgres() {
  const [dir, user, port] = [await mkdtemp(join(tmpdir(), 'pulse-bench-')), owner(), await freePort()]
  if (user) await chown(dir, user.uid, user.gid)
  const options = { ...user, cwd: dir }
  const settings = ['-U', 'pulse', '-A', 'trust', '-E', 'UTF8', '--locale', 'C', '--no-sync']
  execFileSync(program('initdb'), ['-D', dir, ...settings], options)
  const server = spawn(
    program('postgres'),
    ['-D', dir, '-h', '127.0.0.1', '-p', `${port}`, '-k', dir],
    options,
  )
  for await (const line of createInterface(server.stderr)) if (line.includes('ready to accept')) break
  server.stderr.resume()

  const urlOf = (name: string): string => `postgres://pulse@127.0.0.1:${port}/${name}`
  return {
    async newDatabase(name: string): Promise<string> {
      const client = new pg.Client(urlOf('postgres'))
      await client.connect()
      await client.query(`create database ${name}`).finally(() => client.end())
      return urlOf(name)
    },
    async stop(): Promise<void> {
      if (server.kill('SIGINT')) await once(server, 'exit')
      await rm(dir, { recursive: true })
    },
  }
}
