import { createECDH } from 'node:crypto'
import type { Core } from '../../core.ts'
import { pushTarget, type SecretRef } from '../config.ts'
import { placeOf, readSecret } from '../secrets.ts'

/** A P-256 pair in base64url, as browsers and web-push take it (RFC 8292). */
export interface VapidKeys {
  publicKey: string
  privateKey: string
}

export async function readVapidKeys(key: SecretRef, dir: string): Promise<VapidKeys> {
  const privateKey = await readSecret(key, dir)
  if (!/^[\w-]{43}$/.test(privateKey))
    throw new Error(`${placeOf(key)} holds no VAPID key; make one with \`pulse target push-key\``)
  const curve = createECDH('prime256v1')
  curve.setPrivateKey(privateKey, 'base64url')
  return { publicKey: curve.getPublicKey('base64url'), privateKey }
}

/** What a browser subscribes with. There is none without a `web_push` target. */
export async function vapidPublicKey({
  config,
  dir,
}: Pick<Core, 'config' | 'dir'>): Promise<string | undefined> {
  const target = pushTarget(config.targets)
  return target && (await readVapidKeys(target.key, dir)).publicKey
}
