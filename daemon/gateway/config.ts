import * as z from 'zod'
import { TokenName } from '../../protocols/admin/access.ts'
import { ChannelName, MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { HostPort, TlsConfig } from '../http/listener.ts'
import { SecretRef } from '../secrets.ts'

export const WebhookSource = z.strictObject({ format: z.enum(['stripe', 'standard']), secret: SecretRef })
export type WebhookSource = z.infer<typeof WebhookSource>

/** The `gateway` section of `config.yaml`. A node runs a gateway only if `key` is set. */
export const GatewayConfig = z.strictObject({
  key: z.string().min(1).optional(),
  listen: HostPort.default('127.0.0.1:0'),
  tls: TlsConfig.prefault({}),
  url: z.url({ protocol: /^https?$/ }).optional(),
  channel: z.optional(ChannelName).default(MAIN_CHANNEL),
  queue_mib: z.int().min(1).default(1024),
  public_per_minute: z.int().min(1).default(6000),
  webhooks: z.record(TokenName, WebhookSource).default({}),
})
export type GatewayConfig = z.infer<typeof GatewayConfig>
