import { once } from 'node:events'
import { unwatchFile, watchFile } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { createServer, type Server } from 'node:http'
import { createServer as createSecureServer, type Server as SecureServer } from 'node:https'
import { type AddressInfo, BlockList, isIPv6, type Server as NetServer, type Socket } from 'node:net'
import { resolve } from 'node:path'
import { createSecureContext } from 'node:tls'
import * as z from 'zod'
import type { IsProxy } from '../../dht/limits/address-groups.ts'
import { FairShareLimiter } from '../../dht/limits/fair-share-limiter.ts'
import { messageOf, PulseError } from '../../protocols/errors.ts'
import type { Log } from '../../protocols/runtime/log.ts'
import { SECOND } from '../../protocols/time.ts'
import { connectionLimitFor, type ListenerKind } from '../network/open-files.ts'
import { HTTP_LIMITS, limitBodies, limitConnections, MAX_HTTP_CONNECTIONS } from './limits.ts'
import type { Api } from './server.ts'

/** A client may open a connection for each of its batches at once. One that overflows this arrives late, and out of order. */
const BACKLOG = 4096

/** `host:port`, with an IPv6 host in brackets. */
export const HostPort = z
  .string()
  .refine((text) => /^[^/@?#]+:\d+$/.test(text) && URL.canParse(`http://${text}`), {
    error: 'expected host:port, such as 127.0.0.1:7470',
  })

/**
 * Says where a listener's TLS is terminated: at the node, with its certificate, or at a proxy in front of it.
 */
export const TlsConfig = z
  .strictObject({
    certificate: z.string().min(1).optional(),
    key: z.string().min(1).optional(),
    proxies: z
      .array(
        z.union(
          [z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()],
          'expected an IP address or a range, such as 10.0.0.0/24',
        ),
      )
      .default([]),
  })
  .refine(({ certificate, key }) => !certificate === !key, 'give both certificate and key')
export type TlsConfig = z.infer<typeof TlsConfig>

export interface Listener {
  /** The listener's URL, with the port that was actually bound. */
  url: string
  close(): Promise<void>
}

interface ListenInit {
  /**
   * The name of the setting that `tls` came from. It also distinguishes the admin API from the other
   * listeners.
   */
  setting: string
  tls: TlsConfig
  dir: string
  log: Log
}

const KINDS: Record<string, ListenerKind> = { admin_tls: 'admin', 'gateway.tls': 'gateway' }

/** Whether a host is a loopback address. The host is written as in a URL, with brackets around IPv6. */
export const isLoopback = (host: string): boolean => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(host)

const familyOf = (address: string): 'ipv4' | 'ipv6' => (isIPv6(address) ? 'ipv6' : 'ipv4')

export function proxyTest(proxies: string[]): IsProxy {
  const listed = new BlockList()
  for (const proxy of proxies) {
    const [address = '', prefix] = proxy.split('/')
    if (prefix) listed.addSubnet(address, Number(prefix), familyOf(address))
    else listed.addAddress(address, familyOf(address))
  }
  return (ip) => listed.check(ip, familyOf(ip))
}

export function admitOnly(server: NetServer, proxies: string[]): void {
  const isProxy = proxyTest(proxies)
  server.prependListener('connection', (socket: Socket) => {
    if (!isProxy(socket.remoteAddress ?? '')) socket.destroy()
  })
}

export async function readCertificate(files: string[]): Promise<{ cert?: Buffer; key?: Buffer }> {
  const [cert, key] = await Promise.all(files.map((file) => readFile(file)))
  createSecureContext({ cert, key })
  return { cert, key }
}

/**
 * Reloads the certificate when its files change. The old certificate stays in use until the new one matches
 * its key.
 */
export function renewCertificate(server: SecureServer, files: string[], log: Log): Server {
  const renew = (): void =>
    void readCertificate(files).then(
      (pair) => server.setSecureContext(pair),
      (error) => log.warn({ error: messageOf(error) }, 'cannot use the changed certificate'),
    )
  for (const file of files) {
    watchFile(file, { persistent: false, interval: SECOND }, renew)
    server.once('close', () => unwatchFile(file, renew))
  }
  return server
}

/** Serves an API. Beyond loopback, nothing travels in the clear unless it comes from the operator's proxy. */
export async function listen(
  api: Api,
  hostPort: string,
  { setting, tls, dir, log }: ListenInit,
): Promise<Listener> {
  const { hostname } = new URL(`http://${hostPort}`)
  const files = [tls.certificate, tls.key].flatMap((file) => (file ? resolve(dir, file) : []))
  if (!isLoopback(hostname) && files.length + tls.proxies.length === 0) {
    const remedy = `set the certificate and key of ${setting}, or its proxies`
    throw new PulseError('no_tls', `${hostPort} would be open to the network without TLS; ${remedy}`, 'usage')
  }
  await api.ready()
  try {
    const server =
      files.length > 0
        ? renewCertificate(
            createSecureServer({ ...HTTP_LIMITS, ...(await readCertificate(files)) }),
            files,
            log,
          )
        : createServer(HTTP_LIMITS)
    const maxConnections = connectionLimitFor(KINDS[setting] ?? 'public', MAX_HTTP_CONNECTIONS, log)
    limitConnections(server, new FairShareLimiter(maxConnections), proxyTest(tls.proxies))
    limitBodies(server)
    if (tls.proxies.length > 0) admitOnly(server, tls.proxies)
    // The sockets are tracked here because Node's own list lacks those that have not finished the TLS
    // handshake.
    const sockets = new Set<Socket>()
    server.on('connection', (socket) => sockets.add(socket.once('close', () => sockets.delete(socket))))
    server.on('request', api.routing)
    const port = Number(hostPort.slice(hostPort.lastIndexOf(':') + 1))
    server.listen(port, hostname.replace(/^\[|\]$/g, ''), BACKLOG)
    await once(server, 'listening')
    return {
      url: `${files.length > 0 ? 'https' : 'http'}://${hostname}:${(server.address() as AddressInfo).port}`,
      async close() {
        const closed = new Promise((done) => server.close(done))
        for (const socket of sockets) socket.destroy()
        await closed
      },
    }
  } catch (error) {
    throw new PulseError('cannot_listen', `cannot listen on ${hostPort}: ${messageOf(error)}`)
  }
}
