import * as z from 'zod'
import { ActionTarget } from '../../../contracts/actions/read.ts'
import { Name } from '../../../contracts/documents/value-schemas.ts'
import { isLoopback } from '../../../daemon/http/listener.ts'
import { SecretRef } from '../../../daemon/secrets.ts'

/** The settings that every kind of target has. */
const DELIVERY = {
  actions: z.array(Name).min(1).optional(),
  timeout_seconds: z.number().positive().max(60).default(5),
  concurrency: z.int().min(1).max(256).default(16),
  max_attempts: z.int().min(1).max(1000).default(30),
  max_age_hours: z.number().positive().default(72),
}

const WebhookConfig = z
  .strictObject({
    type: z.literal('webhook'),
    url: z.string(),
    secret: SecretRef,
    cohorts: z.array(Name).min(1).optional(),
    identity: z.boolean().default(false),
    pseudonym: z.enum(['subject', 'marketing']).default('subject'),
    only_without_device: z.boolean().default(false),
    allow_http: z.boolean().default(false),
    ...DELIVERY,
  })
  .superRefine(({ url, allow_http }, context) => {
    const refuse = (message: string): void => context.addIssue({ code: 'custom', path: ['url'], message })
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
      return refuse('expected a URL that starts with https://')
    const { protocol, hostname, username, password } = new URL(url)
    if (username || password) refuse('a URL may hold no password; the target checks the signature instead')
    if (protocol === 'http:' && !allow_http && !isLoopback(hostname))
      refuse('plain HTTP would show actions to the network; use https://, or set allow_http: true')
  })
export type WebhookConfig = z.infer<typeof WebhookConfig>

const Address = z.email('expected a mail address, such as shop@example.com')
const Domain = z.string().regex(z.regexes.domain, 'expected a domain, such as example.com')

/** Unlike a URL, a `host` has no brackets around an IPv6 address. */
export const isLocalHost = (host: string): boolean => host === '::1' || isLoopback(host)

const SmtpConfig = z
  .strictObject({
    type: z.literal('smtp'),
    host: z.union([z.ipv4(), z.ipv6(), z.hostname()], 'expected a host, such as smtp.example.com'),
    port: z.int().min(1).max(65_535).default(587),
    tls: z.enum(['starttls', 'implicit', 'none']).optional(),
    ca: z.string().min(1).optional(),
    helo_name: Domain.optional(),
    user: z.string().min(1).optional(),
    password: SecretRef.optional(),
    from: Address,
    from_name: z
      .string()
      .regex(/^\P{Cc}{1,100}$/u, 'expected one line of text')
      .optional(),
    reply_to: Address.optional(),
    dkim: z
      .strictObject({
        domain: Domain,
        selector: z.string().regex(/^[a-z0-9][a-z0-9.-]{0,62}$/i, 'expected a DNS label, such as pulse'),
        key: SecretRef,
      })
      .optional(),
    report_secret: SecretRef.optional(),
    loopback_links: z.boolean().default(false),
    ...DELIVERY,
    // A mail server may scan a message before it answers, and limits the connections from one client.
    timeout_seconds: DELIVERY.timeout_seconds.default(60),
    concurrency: DELIVERY.concurrency.default(4),
    // A provider's daily quota may take 24 hours to return. These attempts last as long as `max_age_hours`.
    max_attempts: DELIVERY.max_attempts.default(120),
  })
  .refine(({ user, password }) => !user === !password, 'give both user and password')
  .refine(({ tls, host }) => tls !== 'none' || isLocalHost(host), {
    path: ['tls'],
    error: 'without TLS the network could read the mail; use starttls or implicit',
  })
export type SmtpConfig = z.infer<typeof SmtpConfig>

const Origin = z.string().refine((text) => {
  const url = URL.parse(text)
  return (
    url?.origin === text &&
    (url.protocol === 'https:' || (url.protocol === 'http:' && isLoopback(url.hostname)))
  )
}, 'expected an origin with no path, such as https://push.example.com')

const PushConfig = z.strictObject({
  type: z.literal('web_push'),
  key: SecretRef,
  contact: z.url({
    protocol: /^(https|mailto)$/,
    error: 'expected mailto:you@example.com, or an https:// address',
  }),
  origins: z.array(Origin).default([]),
  ...DELIVERY,
})
export type PushConfig = z.infer<typeof PushConfig>

const TargetConfig = z.discriminatedUnion('type', [WebhookConfig, SmtpConfig, PushConfig], {
  error: 'expected the type webhook, smtp or web_push',
})
export type TargetConfig = z.infer<typeof TargetConfig>

export const cohortsOf = (config: TargetConfig): string[] | undefined =>
  config.type === 'webhook' ? config.cohorts : undefined

/**
 * A target takes the `actions` and `cohorts` that it lists. One without a list takes the remaining actions of the bundle's
 * target of the same name.
 */
export const Targets = z.record(z.string(), TargetConfig).superRefine((targets, context) => {
  if (Object.values(targets).filter(({ type }) => type === 'web_push').length > 1)
    context.addIssue('a browser subscribes to one key, so list every push action in one web_push target')
  const takenBy = new Map<string, string>()
  for (const [name, config] of Object.entries(targets)) {
    const listed = [
      ...(config.actions ?? []),
      ...(cohortsOf(config) ?? []).map((each) => `the cohort ${each}`),
    ]
    const refuse = (message: string): void => context.addIssue({ code: 'custom', path: [name], message })
    if (!/^[a-z][a-z0-9_-]{0,31}$/.test(name)) refuse('expected a lowercase name, such as mail')
    if (listed.length === 0 && !ActionTarget.safeParse(name).success)
      refuse(`list the actions that go here, or name it one of ${ActionTarget.options.join(', ')}`)
    for (const action of listed) {
      if (takenBy.has(action)) refuse(`${action} already goes to ${takenBy.get(action)}`)
      takenBy.set(action, name)
    }
  }
})
export type Targets = z.infer<typeof Targets>

export const pushTarget = (targets: Targets): PushConfig | undefined =>
  Object.values(targets).find((target) => target.type === 'web_push')
