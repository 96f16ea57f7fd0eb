import * as z from 'zod/mini'
import { partsForClients } from '../../contracts/telemetry/client-terms.ts'
import { type ArtifactSource, fetchArtifacts } from '../../dht/bundles/artifact-store.ts'
import { toUtf8 } from '../../protocols/bytes.ts'
import type { Id } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { type ChainRange, HEADS } from '../../protocols/exchanges/records.ts'
import type { Ask } from '../../protocols/exchanges/wire.ts'
import { Manifest } from '../../protocols/manifest.ts'
import { parseJson } from '../../protocols/parse.ts'
import { asPulseError } from '../core/client-events.ts'
import type { Connection, OpenTransport, PublishedContract } from '../core/sending/transport.ts'
import { TrustStore } from '../federation/trust-store.ts'
import { beaconTo, get, post } from './http.ts'

const LOOPBACK = /^(localhost|.+\.localhost|127(\.\d+){3}|\[::1\])$/

/** Validates central's URL. Nothing is sealed in light mode, so only TLS keeps events private in transit. */
function baseOf(url: string): string {
  const parsed = URL.canParse(url) ? new URL(url) : undefined
  if (parsed?.protocol === 'https:' || (parsed?.protocol === 'http:' && LOOPBACK.test(parsed.hostname)))
    return parsed.origin + parsed.pathname.replace(/\/+$/, '')
  const message = `"url" must be central's public URL, with https:// unless it is on this machine; got ${url}`
  throw new PulseError('usage', message, 'usage')
}

/** Implements over HTTP the only exchange that `catchUp` uses, the request for records. */
function recordsFrom(base: string, signal: AbortSignal): Ask {
  const ask = async (_: unknown, { chain, from, to }: ChainRange): Promise<Uint8Array[]> => {
    const page = await get(
      `${base}/api/records?chain=${encodeURIComponent(chain)}&from=${from}&to=${to}`,
      signal,
    )
    return parseJson(z.array(z.unknown()), page, 'the records').map((record) =>
      toUtf8(JSON.stringify(record)),
    )
  }
  return ask as Ask
}

function artifactsFrom(base: string, signal: AbortSignal): ArtifactSource {
  return (ids) => Promise.all(ids.map((part) => get(`${base}/api/artifacts/${part}`, signal)))
}

/**
 * Fetches only the documents that a client reads, and verifies each against its id. A browser caches them
 * permanently.
 */
async function fetchContract(base: string, id: Id, signal: AbortSignal): Promise<PublishedContract> {
  const source = artifactsFrom(base, signal)
  const top = await fetchArtifacts([id], source)
  const manifest = parseJson(Manifest, top.get(id) as Uint8Array, `the bundle ${id}`)
  return { id, artifacts: new Map([...top, ...(await fetchArtifacts(partsForClients(manifest), source))]) }
}

/**
 * Creates the transport that reaches central directly over HTTPS. Central is trusted no more than a relay:
 * everything is verified from the network id.
 */
export function lightTransport(url: string): OpenTransport {
  const base = baseOf(url)
  return (context) => {
    let trust: TrustStore | undefined
    let published: PublishedContract | undefined

    const contractIn = async (
      { channel, noContractError }: TrustStore,
      signal: AbortSignal,
    ): Promise<Connection['contract']> => {
      const [id] = channel.accepted
      if (!id) return noContractError
      if (published?.id !== id) published = await fetchContract(base, id, signal)
      return published
    }

    return {
      async connect(signal) {
        trust ??= await TrustStore.open(context)
        const heads = parseJson(
          HEADS.response,
          await get(`${base}/api/heads`, signal),
          `the answer of ${base}`,
        )
        await trust.catchUp(recordsFrom(base, signal), heads)
        const { registry } = trust.ledger
        if (!registry)
          throw new PulseError('wrong_network', `${base} is not the central of ${context.network}`, 'unknown')
        return {
          registry,
          // Calls and revocations continue without a contract.
          contract: await contractIn(trust, signal).catch(asPulseError),
          source: artifactsFrom(base, signal),
          window: 1,
          deliver: (batch, signal) => post(`${base}/api/events/ingest`, batch, signal, true),
          call: (call, signal) => post(base + call.path, call, signal),
          close() {},
        }
      },
      async stop() {},
      beacon: beaconTo(`${base}/api/events/ingest`),
    }
  }
}
