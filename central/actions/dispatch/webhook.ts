import { Webhook } from 'standardwebhooks'
import type { SecretRef } from '../../../daemon/secrets.ts'
import { readSecret, secretLocationOf } from '../../../daemon/secrets.ts'
import { isAnonymous } from '../../../protocols/telemetry/ids.ts'
import { SECOND } from '../../../protocols/time.ts'
import type { Core } from '../../core.ts'
import { cohortMessageOf } from '../cohort-members.ts'
import { NOBODY } from '../outbox.ts'
import type { DeliveryAdapter, DeliveryResult, OutgoingAction } from './adapter.ts'
import type { WebhookConfig } from './config.ts'
import { post } from './http.ts'

type WebhookData = Omit<OutgoingAction, 'subject_id'> & { subject_id: string | null }

/** Base64 of at least 24 bytes, which is the standard's minimum. */
const SECRET = /^(whsec_)?(?=.{32})([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/

/** Reads the key that signs or verifies Standard Webhooks. */
export async function readWebhookKey(secret: SecretRef, dir: string): Promise<Webhook> {
  const key = await readSecret(secret, dir)
  if (!SECRET.test(key))
    throw new Error(`${secretLocationOf(secret)} must hold whsec_ and at least 24 random bytes in base64`)
  return new Webhook(key)
}

function deliver(
  url: string,
  signer: Webhook,
  data: WebhookData,
  signal: AbortSignal,
): Promise<DeliveryResult> {
  const body = JSON.stringify({ type: data.action_type, timestamp: data.decided_at, data })
  const sentAt = new Date()
  const headers = {
    'content-type': 'application/json',
    'webhook-id': data.idempotency_key,
    'webhook-timestamp': String(Math.floor(sentAt.getTime() / SECOND)),
    'webhook-signature': signer.sign(data.idempotency_key, sentAt, body),
  }
  return post(url, { headers, body, signal })
}

/**
 * A message about someone who is gone carries their last pseudonym among its parameters. Their marketing
 * pseudonym can no longer be derived.
 */
function withoutPerson(message: OutgoingAction, pseudonym: WebhookConfig['pseudonym']): WebhookData {
  const { subject_id = null, ...params } = message.params
  return { ...message, params, subject_id: pseudonym === 'subject' ? (subject_id as string | null) : null }
}

/** Sends Standard Webhooks to the one URL in the operator's config. */
export function webhookAdapter(
  name: string,
  { url, secret, identity: needsIdentity, pseudonym }: WebhookConfig,
  { dir, identity: { dispatch } }: Pick<Core, 'dir' | 'identity'>,
): DeliveryAdapter {
  return {
    async prepare() {
      const signer = await readWebhookKey(secret, dir)
      return async (round) => {
        const personal = round.filter(({ subject }) => subject.key !== NOBODY)
        const subjects = personal.map(({ subject }) => subject.id)
        const identities = needsIdentity ? await dispatch.resolve(subjects, name) : []
        const pseudonyms = pseudonym === 'marketing' ? await dispatch.toMarketing(subjects, name) : subjects
        return async (action, locked, signal) => {
          const message = {
            ...action,
            action_type: cohortMessageOf(action.action_type)?.type ?? action.action_type,
          }
          const at = personal.indexOf(locked)
          if (at < 0) return deliver(url, signer, withoutPerson(message, pseudonym), signal)
          const [identity, subject_id] = [identities[at], pseudonyms[at]]
          if (identity === null || !subject_id) return { status: 'rejected', reason: 'identity_unknown' }
          // The target would take an anonymous id for an account's.
          if (identity && isAnonymous(identity)) return { status: 'unreachable', reason: 'no_account' }
          return deliver(url, signer, { ...message, subject_id, identity }, signal)
        }
      }
    },
  }
}
