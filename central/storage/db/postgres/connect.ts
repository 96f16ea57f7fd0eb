import { lookup } from 'node:dns/promises'
import { Socket } from 'node:net'
import pg from 'pg'
import { messageOf } from '../../../../protocols/errors.ts'
import { untilAborted, within } from '../../../../protocols/runtime/deadline.ts'
import { SECOND } from '../../../../protocols/time.ts'
import { tlsAttempts, tlsOptions } from './tls.ts'
import type { ConnectionSettings, PostgresServer } from './url.ts'

const CONNECT_SECONDS = 10
export const READ_ONLY = 'the server is read-only'

// Pulse stores no integer past 2^53, and pg would return every bigint as a string.
const types = new pg.TypeOverrides()
types.setTypeParser(pg.types.builtins.INT8, Number)

/** Dials one address, while pg goes on using the host's name for TLS and for the password file. */
function socketTo({ address, port }: PostgresServer): Socket {
  const socket = new Socket()
  const dial = socket.connect.bind(socket)
  return address ? Object.assign(socket, { connect: () => dial(port, address) }) : socket
}

/**
 * Enforces `channel_binding=require`. pg binds the channel when it can, so it is enough to refuse every other
 * way of authenticating.
 */
function requireChannelBinding({ connection }: pg.Client, isTls: boolean): void {
  let isBound = false
  const refuse = (): void =>
    void connection.stream.destroy(new Error('channel_binding=require needs TLS and a SCRAM password'))
  connection
    .on('authenticationCleartextPassword', refuse)
    .on('authenticationMD5Password', refuse)
    .on(
      'authenticationSASL',
      ({ mechanisms }) => (isTls && mechanisms.includes('SCRAM-SHA-256-PLUS')) || refuse(),
    )
    .on('authenticationSASLFinal', () => {
      isBound = true
    })
    .on('authenticationOk', () => isBound || refuse())
}

/**
 * Connects once. It sends no startup setting but the URL's own `options`, because PgBouncer would refuse
 * others.
 */
async function attempt(
  url: ConnectionSettings,
  server: PostgresServer,
  isTls: boolean,
  signal: AbortSignal,
  isReader: boolean,
): Promise<pg.Client> {
  const client = new pg.Client({
    stream: () => socketTo(server),
    host: server.host,
    port: server.port,
    database: url.dbname,
    user: url.user,
    password: url.password,
    options: url.options,
    application_name: url.application_name ?? url.fallback_application_name ?? 'pulse',
    ssl: isTls && tlsOptions(url),
    sslnegotiation: isTls && url.sslnegotiation === 'direct' ? 'direct' : 'postgres',
    enableChannelBinding: isTls && url.channel_binding !== 'disable',
    keepAlive: true,
    pipeline: true,
    types,
  })
  // A lost connection fails the statement that is running. Without a listener, this event would also end the
  // process.
  client.on('error', () => {})
  if (url.channel_binding === 'require') requireChannelBinding(client, isTls)
  try {
    await untilAborted(client.connect(), signal)
    // PgBouncer drops its connection to a read-only server only if the client leaves in a transaction.
    const results = await untilAborted(client.query('begin; show transaction_read_only'), signal)
    if (lastRow(results).transaction_read_only === 'on' && !isReader) throw new Error(READ_ONLY)
    await untilAborted(client.query('commit'), signal)
    return client
  } catch (error) {
    client.connection.stream.destroy()
    throw error
  }
}

/** Returns the first row of the last result, for several statements that were sent as one text. */
export const lastRow = (results: unknown): Record<string, unknown> =>
  (results as pg.QueryResult[]).at(-1)?.rows[0]

const nameOf = ({ host, address = host, port }: PostgresServer): string =>
  `${host}${address === host ? '' : ` (${address})`} port ${port}`

/** Finds a server that can be written to, among the URL's hosts and each one's addresses. */
export class Connector {
  /** When each server last failed. A silent server costs its timeout once, and is tried last from then on. */
  readonly #failedAt = new Map<string, number>()
  readonly #timeout: number

  constructor(
    private readonly url: ConnectionSettings,
    private readonly isReader = false,
  ) {
    this.#timeout = Math.max(Number(url.connect_timeout) || CONNECT_SECONDS, 2) * SECOND
  }

  /** Throws an `AggregateError` that says what was wrong with each server. */
  async connect(signal: AbortSignal): Promise<pg.Client> {
    const [errors, messages]: [unknown[], Set<string>] = [[], new Set()]
    const fail = (server: PostgresServer, error: unknown): void => {
      signal.throwIfAborted()
      this.#failedAt.set(nameOf(server), performance.now())
      errors.push(error)
      messages.add(`${nameOf(server)}: ${messageOf(error)}`)
    }
    const inOrder = (servers: PostgresServer[]): PostgresServer[] => {
      const failedAt = (server: PostgresServer): number => this.#failedAt.get(nameOf(server)) ?? 0
      return servers.toSorted((a, b) => failedAt(a) - failedAt(b))
    }
    for (const host of inOrder(this.url.servers)) {
      const servers = await this.#addressesOf(host, signal).catch((error) => fail(host, error) ?? [])
      for (const server of inOrder(servers)) {
        const client = await this.#connectTo(server, signal).catch((error) => fail(server, error))
        if (client) return client
      }
      this.#failedAt.set(nameOf(host), performance.now())
    }
    throw new AggregateError(errors, [...messages].join('; '))
  }

  /** A name is looked up for each connection, since a failover may point it elsewhere. */
  async #addressesOf(server: PostgresServer, signal: AbortSignal): Promise<PostgresServer[]> {
    if (server.address || server.host.startsWith('/')) return [server]
    const found = await within(this.#timeout, signal, (limited) =>
      untilAborted(lookup(server.host, { all: true }), limited),
    )
    return found.map(({ address }) => ({ ...server, address }))
  }

  #connectTo(server: PostgresServer, signal: AbortSignal): Promise<pg.Client> {
    const [first = false, second] = tlsAttempts(this.url, server)
    return within(this.#timeout, signal, (limited) =>
      attempt(this.url, server, first, limited, this.isReader).catch((error: NodeJS.ErrnoException) => {
        const isFinal = limited.aborted || error.syscall === 'connect' || error.message === READ_ONLY
        if (second === undefined || isFinal) throw error
        return attempt(this.url, server, second, limited, this.isReader).catch((next: Error) => {
          // A wrong password fails with and without TLS. If `pg_hba.conf` forbids the second attempt, its
          // error would hide the real cause.
          const saysMore = error instanceof pg.DatabaseError && !/pg_hba/.test(error.message)
          throw saysMore ? error : next
        })
      }),
    )
  }
}
