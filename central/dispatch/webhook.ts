import { Webhook } from 'standardwebhooks'
import { SECOND } from '../../protocols/time.ts'
import type { Adapter, Result } from './adapter.ts'
import type { WebhookConfig } from './config.ts'
import { placeOf, readSecret } from './secrets.ts'

/** Base64 of at least 24 bytes, which is the standard's minimum. */
const SECRET = /^(whsec_)?(?=.{32})([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/

function resultOf({ ok, status, headers }: Response): Result {
  if (ok) return { status: 'success' }
  const reason = `http_${status}`
  if (status < 500 && status !== 408 && status !== 429) return { status: 'rejected', reason }
  const after = headers.get('retry-after') ?? ''
  const wait = /^\d+$/.test(after) ? Number(after) * SECOND : Date.parse(after) - Date.now()
  return { status: 'retry', reason, notBeforeMs: wait || 0 }
}

/** Standard Webhooks, to the one address in the operator's config. */
export function webhookAdapter({ url, secret, identity }: WebhookConfig, dir: string): Adapter {
  return {
    needsIdentity: identity,
    async prepare() {
      const key = await readSecret(secret, dir)
      if (!SECRET.test(key))
        throw new Error(`${placeOf(secret)} must hold whsec_ and at least 24 random bytes in base64`)
      const signer = new Webhook(key)
      return async (data, signal) => {
        const body = JSON.stringify({ type: data.action_type, timestamp: data.decided_at, data })
        const sentAt = new Date()
        const response = await fetch(url, {
          method: 'POST',
          headers: {
            'content-type': 'application/json',
            'webhook-id': data.idempotency_key,
            'webhook-timestamp': String(Math.floor(sentAt.getTime() / SECOND)),
            'webhook-signature': signer.sign(data.idempotency_key, sentAt, body),
          },
          body,
          redirect: 'manual',
          signal,
        })
        // The status is the whole answer, so a body of any size costs nothing.
        await response.body?.cancel().catch(() => {})
        return resultOf(response)
      }
    },
  }
}
