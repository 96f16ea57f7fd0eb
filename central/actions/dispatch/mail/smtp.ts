import { createPrivateKey } from 'node:crypto'
import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { connect } from 'node:net'
import { resolve } from 'node:path'
import type { SendMailOptions } from 'nodemailer'
import { readSecret, type SecretRef, secretLocationOf } from '../../../../daemon/secrets.ts'
import type { DeliveryResult } from '../adapter.ts'
import { isLocalHost, type SmtpConfig } from '../config.ts'
import { networkFailureOf } from '../http.ts'
import { refusalOf, type SmtpError } from './refusals.ts'

const IMPLICIT_TLS_PORT = 465

/** Amazon SES writes these anew, which would break a signature over them. */
const UNSIGNED_HEADERS = 'Message-ID:Date'

/** Sends one mail. `onAccepted` receives the server's last reply. */
export type SubmitMail = (
  mail: SendMailOptions,
  signal: AbortSignal,
  onAccepted?: (response: string) => Promise<void>,
) => Promise<DeliveryResult>

/**
 * Reads and checks the DKIM key. Given a key that it cannot use, nodemailer would silently send the mail
 * unsigned.
 */
async function readDkimKey(key: SecretRef, dir: string): Promise<string> {
  const pem = await readSecret(key, dir)
  try {
    if (createPrivateKey(pem).asymmetricKeyType === 'rsa') return pem
  } catch {}
  throw new Error(`${secretLocationOf(key)} holds no RSA key in PEM; make one with \`pulse target dkim-key\``)
}

/** Each mail has its own connection, so that aborting one does not affect another. */
export async function smtpSubmitter(config: SmtpConfig, dir: string): Promise<SubmitMail> {
  const { createTransport } = await import('nodemailer')
  const { host, port, ca, user, password, dkim } = config
  const tls =
    config.tls ?? (port === IMPLICIT_TLS_PORT ? 'implicit' : isLocalHost(host) ? 'none' : 'starttls')
  const options = {
    host,
    port,
    // The machine's own name is often not a domain, and Google's relay requires one of the sender's domains.
    name: config.helo_name ?? config.from.split('@')[1],
    secure: tls === 'implicit',
    requireTLS: tls === 'starttls',
    ignoreTLS: tls === 'none',
    tls: ca ? { ca: await readFile(resolve(dir, ca)) } : {},
    auth: password && { user, pass: await readSecret(password, dir) },
    dkim: dkim && {
      domainName: dkim.domain,
      keySelector: dkim.selector,
      privateKey: await readDkimKey(dkim.key, dir),
      skipFields: UNSIGNED_HEADERS,
    },
    disableFileAccess: true,
    disableUrlAccess: true,
  }
  return async (mail, signal, onAccepted) => {
    // Pulse opens the socket itself, because nodemailer accepts no abort signal.
    const connection = connect({ host, port, signal }).setNoDelay()
    try {
      await once(connection, 'connect')
      const { response } = await createTransport({ ...options, connection }).sendMail(mail)
      await onAccepted?.(response)
      return { status: 'success' }
    } catch (error) {
      connection.destroy()
      return refusalOf(error as SmtpError) ?? networkFailureOf(error, signal)
    }
  }
}
