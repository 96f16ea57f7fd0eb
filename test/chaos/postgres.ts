import { type ChildProcess, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { appendFileSync, chownSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import pg from 'pg'
import { lastingPort } from './ports.ts'
import { eventually } from './waiting.ts'

const VERSIONS = '/usr/lib/postgresql'

/** PostgreSQL's fast shutdown, and its immediate one, after which it recovers as from a crash. */
type Shutdown = 'SIGINT' | 'SIGQUIT'

const idOfPostgres = (flag: string): number => Number(execFileSync('id', [flag, 'postgres']))

/** A server of the run's own, from Debian's binaries, that can be stopped and started again. */
export class Postgres {
  readonly #dir = mkdtempSync(join(tmpdir(), 'pulse-chaos-postgres-'))
  readonly #bin = join(VERSIONS, `${Math.max(...readdirSync(VERSIONS).map(Number))}`, 'bin')
  /** It refuses to run as root. */
  readonly #user = process.getuid?.() === 0 ? { uid: idOfPostgres('-u'), gid: idOfPostgres('-g') } : undefined
  #server: ChildProcess | undefined
  #isRemoved = false

  private constructor(
    readonly port: number,
    private readonly log: string,
  ) {
    if (this.#user) chownSync(this.#dir, this.#user.uid, this.#user.gid)
    this.#run('initdb', '-U', 'pulse', '-A', 'trust', '-E', 'UTF8', '--locale', 'C', '--no-sync')
  }

  static async create(log: string): Promise<Postgres> {
    return new Postgres(await lastingPort(), log)
  }

  #run(program: string, ...args: string[]): void {
    execFileSync(join(this.#bin, program), ['-D', this.#dir, ...args], { ...this.#user, cwd: this.#dir })
  }

  async start(): Promise<void> {
    if (this.#isRemoved) return
    // Only processes die here, never the machine, so what was written is safe without fsync.
    const args = ['-D', this.#dir, '-h', '127.0.0.1', '-p', `${this.port}`, '-k', this.#dir, '-F']
    this.#server = spawn(join(this.#bin, 'postgres'), args, { ...this.#user, cwd: this.#dir })
    this.#server.stderr?.on('data', (text) => appendFileSync(this.log, text))
    await eventually('PostgreSQL to start', () => this.query('select 1'))
  }

  async query(sql: string): Promise<void> {
    const client = new pg.Client(`postgres://pulse@127.0.0.1:${this.port}/postgres`).on('error', () => {})
    await client.connect()
    await client.query(sql).finally(() => client.end())
  }

  async stop(how: Shutdown): Promise<void> {
    if (this.#server?.kill(how)) await once(this.#server, 'exit')
  }

  async remove(): Promise<void> {
    this.#isRemoved = true
    await this.stop('SIGQUIT')
    rmSync(this.#dir, { recursive: true, force: true })
  }
}
