import { resolve } from 'node:path'
import { CentralConfig } from '../../central/config.ts'
import { IdentityConfig } from '../../central/people/identity/config.ts'
import { NodeConfig } from '../../daemon/config.ts'
import { GatewayConfig } from '../../daemon/gateway/config.ts'
import type { Profile } from '../../protocols/records/node.ts'
import { argument, wrongUsage } from '../program/arguments.ts'
import type { SettingChanges } from './config.ts'

export interface NodeFlags {
  dir: string
  profile?: Profile
  network?: string
  peer?: string[]
  listen?: string[]
  announce?: string[]
  reachableVia?: string[]
  circuitsFor?: string[]
  archive?: boolean
  tier?: number
  adminListen?: string
  publicListen?: string
  gatewayKey?: string
  gatewayListen?: string
  database?: string
  identityDatabase?: string
  identityUrl?: string
  callers?: string
}

const COMMON = {
  network: 'network',
  peer: 'peers',
  listen: 'listen',
  announce: 'announce',
  reachableVia: 'reachable_via',
  circuitsFor: 'circuits_for',
  archive: 'archive',
  tier: 'tier',
  adminListen: 'admin_listen',
} as const
const CENTRAL = {
  publicListen: 'public_listen',
  database: 'database',
  identityDatabase: 'identity_database',
} as const

export const flagSpelling = (flag: string): string =>
  `--${flag.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`

/** The config settings that the flags stand for, each checked as the config file's would be. */
export function settingsOf(flags: NodeFlags, profile: Profile): SettingChanges {
  const settings: SettingChanges = {}
  for (const [flag, key] of Object.entries(COMMON)) {
    const value = flags[flag as keyof typeof COMMON]
    if (value !== undefined) settings[key] = argument(NodeConfig.shape[key], value, flagSpelling(flag))
  }
  for (const [flag, key] of Object.entries(CENTRAL)) {
    const value = flags[flag as keyof typeof CENTRAL]
    if (value === undefined) continue
    if (profile !== 'central') throw wrongUsage(`${flagSpelling(flag)} is only for --profile central`)
    settings[`central.${key}`] = argument(CentralConfig.shape[key], value, flagSpelling(flag))
  }
  settings['gateway.key'] = flags.gatewayKey && resolve(flags.gatewayKey)
  if (flags.gatewayListen)
    settings['gateway.listen'] = argument(GatewayConfig.shape.listen, flags.gatewayListen, '--gateway-listen')
  if (flags.callers) throw wrongUsage('--callers is only for --profile identity')
  if (flags.identityUrl && profile !== 'central')
    throw wrongUsage('--identity-url is only for --profile central')
  settings['central.identity.url'] = argument(IdentityConfig.shape.url, flags.identityUrl, '--identity-url')
  return settings
}
