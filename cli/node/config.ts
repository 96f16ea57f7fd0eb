import { readFile } from 'node:fs/promises'
import { isNode, parseDocument } from 'yaml'
import type * as z from 'zod'
import { LlmConfig } from '../../central/analytics/llm/config.ts'
import { ShadowConfig } from '../../central/analytics/shadow/config.ts'
import { CentralConfig } from '../../central/config.ts'
import { FleetConfig } from '../../central/monitoring/fleet/config.ts'
import { IdentityConfig } from '../../central/people/identity/config.ts'
import { ContractError, type Diagnostic } from '../../contracts/documents/diagnostics.ts'
import type { YamlPath, YamlSource } from '../../contracts/documents/yaml.ts'
import { BackupConfig } from '../../daemon/backup/config.ts'
import { NodeConfig } from '../../daemon/config.ts'
import { GatewayConfig } from '../../daemon/gateway/config.ts'
import { TlsConfig } from '../../daemon/http/listener.ts'
import { packageFile } from '../../daemon/package.ts'
import { suggestion } from '../../policy/catalog.ts'
import type { Profile } from '../../protocols/records/node.ts'
import { argument } from '../program/arguments.ts'
import { expand, masked, readConfig, unmasked, withVariables } from './variables.ts'

const Config = NodeConfig.extend({ central: CentralConfig.prefault({}) })
export type Config = z.infer<typeof Config>

const SECTIONS: Record<string, z.ZodObject> = {
  central: CentralConfig,
  backup: BackupConfig,
  gateway: GatewayConfig,
  'gateway.tls': TlsConfig,
  admin_tls: TlsConfig,
  websocket_tls: TlsConfig,
  'central.public_tls': TlsConfig,
  'central.identity': IdentityConfig,
  'central.fleet': FleetConfig,
  'central.llm': LlmConfig,
  'central.shadow': ShadowConfig,
  'central.shadow.thresholds': ShadowConfig.shape.thresholds.unwrap(),
  tls: TlsConfig,
}

/** New values for settings, by their dotted paths. An undefined value changes nothing. */
export type SettingChanges = Record<string, string | string[] | number | boolean | undefined>

export const configTemplate = (name: string): Promise<string> =>
  readFile(packageFile(`configs/${name}.yaml`), 'utf8')

export async function newConfigText(profile: Profile): Promise<string> {
  const parts = profile === 'central' ? ['node', 'central'] : ['node']
  return withSettings((await Promise.all(parts.map(configTemplate))).join('\n'), { profile })
}

/**
 * If a variable already gives this value, the reference to the variable is kept, because the value may be a secret.
 */
function asWritten(value: unknown, old: unknown): unknown {
  const references = [old].flat().flatMap((each) => (typeof each === 'string' ? unmasked(each) : []))
  const keep = (item: unknown): unknown => {
    const reference = references.find(
      (each) => each.includes('${') && [each, expand(each)].includes(`${item}`),
    )
    return reference ? masked(reference) : item
  }
  return Array.isArray(value) ? value.map(keep) : keep(value)
}

/** Changes settings in a config's text, and keeps its comments and variables. */
export function withSettings(text: string, settings: SettingChanges): string {
  const document = parseDocument(masked(text))
  const before = JSON.stringify(document)
  for (const [path, value] of Object.entries(settings)) {
    if (value === undefined) continue
    const keys = path.split('.')
    for (let depth = 1; depth < keys.length; depth++)
      if (!document.getIn(keys.slice(0, depth))) document.setIn(keys.slice(0, depth), document.createNode({}))
    const old = document.getIn(keys)
    document.setIn(keys, asWritten(value, isNode(old) ? old.toJSON() : old))
  }
  return JSON.stringify(document) === before ? text : unmasked(document.toString({ lineWidth: 0 }))
}

function diagnose(issue: z.core.$ZodIssue, source: YamlSource, whole: z.ZodObject): Diagnostic[] {
  const path = issue.path as YamlPath
  if (issue.code !== 'unrecognized_keys') {
    return [{ ...source.locate(path), code: 'invalid_value', message: `${path.join('.')}: ${issue.message}` }]
  }
  const known = Object.keys((SECTIONS[path.join('.')] ?? whole).shape)
  return issue.keys.map((key) => ({
    ...source.locate([...path, key], 'key'),
    code: 'unknown_key',
    message: `unknown key "${key}"${suggestion(key, known)}`,
  }))
}

export function parseSettings<S extends z.ZodObject>(schema: S, source: YamlSource): z.output<S> {
  const { data, error } = schema.safeParse(withVariables(schema, source))
  if (error) throw new ContractError(error.issues.flatMap((issue) => diagnose(issue, source, schema)))
  return data
}

export function parseConfig(file: string, text: string): Config {
  const source = readConfig(file, text)
  const data = parseSettings(Config, source)
  if (data.profile !== 'central' && (source.value as { central?: unknown }).central) {
    const message = 'only a node with "profile: central" has this section'
    throw new ContractError([{ ...source.locate(['central'], 'key'), code: 'invalid_value', message }])
  }
  return data
}

export function withEnvironment(config: Config): Config {
  const { database, read_replica, identity_database } = config.central
  const read = (name: string): string | undefined =>
    argument(CentralConfig.shape.database, process.env[name] || undefined, name)
  const urls = {
    database: read('PULSE_DATABASE') ?? database,
    read_replica: read('PULSE_READ_REPLICA') ?? read_replica,
    identity_database: read('PULSE_IDENTITY_DATABASE') ?? identity_database,
  }
  return { ...config, central: { ...config.central, ...urls } }
}
