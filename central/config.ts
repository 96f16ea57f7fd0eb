import * as z from 'zod'
import { HostPort, TlsConfig } from '../daemon/http/listener.ts'
import { ChannelName, MAIN_CHANNEL } from '../protocols/records/registry.ts'
import { Targets } from './actions/dispatch/config.ts'
import { LlmConfig } from './analytics/llm/config.ts'
import { ShadowConfig } from './analytics/shadow/config.ts'
import { ModelsConfig } from './decisions/models/config.ts'
import { FleetConfig } from './monitoring/fleet/config.ts'
import { DevicesConfig } from './people/devices/config.ts'
import { IdentityConfig, PostgresUrl } from './people/identity/config.ts'

/** The `central` section of `config.yaml`. `configs/central.yaml` explains each setting. */
export const CentralConfig = z.strictObject({
  channels: z.array(ChannelName).min(1).default([MAIN_CHANNEL]),
  public_listen: HostPort.default('127.0.0.1:0'),
  public_tls: TlsConfig.prefault({}),
  public_url: z
    .url({ protocol: /^https?$/, error: 'expected a URL such as https://pulse.example.org' })
    .optional(),
  database: PostgresUrl.optional(),
  read_replica: PostgresUrl.optional(),
  identity_database: PostgresUrl.optional(),
  reporting_role: z
    .string()
    .regex(/^[a-z_][a-z0-9_]{0,62}$/, 'expected a role name such as pulse_bi')
    .refine((name) => name !== 'public', 'that is everybody')
    .optional(),
  journal_dir: z.string().min(1).optional(),
  epoch_minutes: z.int().min(1).max(1440).default(60),
  targets: Targets.default({}),
  devices: DevicesConfig.prefault({}),
  identity: IdentityConfig.prefault({}),
  models: ModelsConfig.prefault({}),
  llm: LlmConfig.optional(),
  shadow: ShadowConfig.prefault({}),
  fleet: FleetConfig.prefault({}),
})
export type CentralConfig = z.infer<typeof CentralConfig>
