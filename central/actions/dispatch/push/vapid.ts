import { createECDH } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { readSecret, type SecretRef, secretLocationOf } from '../../../../daemon/secrets.ts'
import { HOUR } from '../../../../protocols/time.ts'
import type { Core } from '../../../core.ts'
import { pushTarget } from '../config.ts'

/** A P-256 pair in base64url, as browsers and web-push take it (RFC 8292). */
export interface VapidKeys {
  publicKey: string
  privateKey: string
}

export async function readVapidKeys(key: SecretRef, dir: string): Promise<VapidKeys> {
  const privateKey = await readSecret(key, dir)
  if (!/^[\w-]{43}$/.test(privateKey))
    throw new Error(`${secretLocationOf(key)} holds no VAPID key; make one with \`pulse target push-key\``)
  const curve = createECDH('prime256v1')
  curve.setPrivateKey(privateKey, 'base64url')
  return { publicKey: curve.getPublicKey('base64url'), privateKey }
}

/** Apple asks that a token be renewed at most once an hour. Each token is valid for twelve hours. */
const TOKEN_TERM = 2 * HOUR

/** Signs VAPID tokens, and reuses each push service's token for one term. */
export class VapidSigner {
  readonly #tokens = new LRUCache<string, string>({ max: 1000 })

  constructor(private readonly contact: string) {}

  /** The value of the `Authorization` header. */
  async authorization(endpoint: string, { publicKey, privateKey }: VapidKeys): Promise<string> {
    const { getVapidHeaders } = await import('web-push')
    const { origin } = new URL(endpoint)
    // The term is measured by the clock that dates the token, so that no token survives a correction of that
    // clock.
    const key = `${origin} ${publicKey} ${Math.floor(Date.now() / TOKEN_TERM)}`
    const token =
      this.#tokens.get(key) ??
      getVapidHeaders(origin, this.contact, publicKey, privateKey, 'aes128gcm').Authorization
    this.#tokens.set(key, token)
    return token
  }
}

/** Returns the key with which a browser subscribes. There is none without a `web_push` target. */
export async function vapidPublicKey({
  config,
  dir,
}: Pick<Core, 'config' | 'dir'>): Promise<string | undefined> {
  const target = pushTarget(config.targets)
  return target && (await readVapidKeys(target.key, dir)).publicKey
}
