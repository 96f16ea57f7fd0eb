import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer, type Server } from 'node:net'
import { type Config, parseConfig, type SettingChanges } from './config.ts'
import { expand, readConfig } from './variables.ts'

/**
 * The range is below the ports that systems assign automatically, so that no other program is given a node's port
 * while the node is down.
 */
const [LOWEST, HIGHEST] = [11_000, 32_768]
const ATTEMPTS = 100

async function probeOn(host: string | undefined): Promise<Server> {
  for (let attempt = 1; ; attempt++) {
    const probe = createServer().listen(randomInt(LOWEST, HIGHEST), host)
    try {
      await once(probe, 'listening')
      return probe
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE' || attempt === ATTEMPTS) throw error
    }
  }
}

const PORT_0 = /(?<=\/tcp\/)0(?=\/|$)|(?<=:)0$/

/**
 * Returns settings that replace each port 0 with a free port, so that a node keeps its addresses. The settings will
 * be saved, so they keep the text's variables, and a 0 that comes from a variable is not replaced.
 */
export async function freePorts(file: string, text: string): Promise<SettingChanges> {
  const config = parseConfig(file, text)
  const written = readConfig(file, text).value as Partial<Config>
  // All probes stay open until the last port is chosen, because two could otherwise get the same port.
  const probes: Server[] = []
  const fill = async (address: string): Promise<string> => {
    const [isAny, ip, name] =
      /^(?:\/ip[46]\/([^/]+)\/tcp\/|\[?([^/]+?)\]?:)0(?:\/.*)?$/.exec(expand(address)) ?? []
    if (!isAny) return address
    const probe = await probeOn(ip ?? name)
    probes.push(probe)
    return address.replace(PORT_0, `${(probe.address() as AddressInfo).port}`)
  }
  const changed = <T>(value: T, old: T): T | undefined => (`${value}` === `${old}` ? undefined : value)
  try {
    const { listen, admin_listen } = { ...config, ...written }
    const { public_listen } = { ...config.central, ...written.central }
    const gateway = { ...config.gateway, ...written.gateway }
    return {
      'gateway.listen': gateway.key ? changed(await fill(gateway.listen), gateway.listen) : undefined,
      listen: changed(await Promise.all(listen.map(fill)), listen),
      admin_listen: changed(await fill(admin_listen), admin_listen),
      'central.public_listen':
        config.profile === 'central' ? changed(await fill(public_listen), public_listen) : undefined,
    }
  } finally {
    await Promise.all(probes.map((probe) => new Promise((resolve) => probe.close(resolve))))
  }
}
