import * as z from 'zod'
import { Target } from '../../contracts/actions.ts'
import { Name } from '../../contracts/vocabulary.ts'

/** Where a secret is. The config never holds one. */
export const SecretRef = z.union(
  [z.strictObject({ env: z.string().min(1) }), z.strictObject({ file: z.string().min(1) })],
  { error: 'expected { env: NAME } or { file: PATH }, and never the secret itself' },
)
export type SecretRef = z.infer<typeof SecretRef>

/** What every kind of target has. */
const DELIVERY = {
  actions: z.array(Name).min(1).optional(),
  timeout_seconds: z.number().positive().max(60).default(5),
  concurrency: z.int().min(1).max(256).default(16),
  max_attempts: z.int().min(1).max(1000).default(30),
  max_age_hours: z.number().positive().default(72),
}

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/

const WebhookConfig = z
  .strictObject({
    type: z.literal('webhook'),
    url: z.string(),
    secret: SecretRef,
    identity: z.boolean().default(false),
    allow_http: z.boolean().default(false),
    ...DELIVERY,
  })
  .superRefine(({ url, allow_http }, context) => {
    const refuse = (message: string): void => context.addIssue({ code: 'custom', path: ['url'], message })
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
      return refuse('expected a URL that starts with https://')
    const { protocol, hostname, username, password } = new URL(url)
    if (username || password) refuse('a URL may hold no password; the target checks the signature instead')
    if (protocol === 'http:' && !allow_http && !LOOPBACK.test(hostname))
      refuse('plain HTTP would show actions to the network; use https://, or set allow_http: true')
  })
export type WebhookConfig = z.infer<typeof WebhookConfig>

export type TargetConfig = WebhookConfig

/** An entry takes the `actions` that it lists, or else the rest of the bundle's target that it is named for. */
export const Targets = z.record(Name, WebhookConfig).superRefine((targets, context) => {
  const takenBy = new Map<string, string>()
  for (const [name, { actions }] of Object.entries(targets)) {
    const refuse = (message: string): void => context.addIssue({ code: 'custom', path: [name], message })
    if (!actions && !Target.safeParse(name).success)
      refuse(`list the actions that go here, or name it one of ${Target.options.join(', ')}`)
    for (const action of actions ?? []) {
      if (takenBy.has(action)) refuse(`${action} already goes to ${takenBy.get(action)}`)
      takenBy.set(action, name)
    }
  }
})
export type Targets = z.infer<typeof Targets>
