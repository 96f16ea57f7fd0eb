import assert from 'node:assert/strict'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createClient, createService, pairingToken } from '../../client/index.ts'
import { createClient as createLightClient } from '../../client/light.ts'
import type { SigningKey } from '../../protocols/crypto/keys.ts'
import { SECOND } from '../../protocols/time.ts'
import type { Cluster } from './cluster.ts'
import { eventually } from './waiting.ts'

const ORDERS_A_SECOND = 10
const ORDERS_A_CUSTOMER = 5
const SECONDS_BETWEEN_DEVICES = 3
const ORDERS_A_VISIT = 3
const CONSENT = { 'analytics.usage': true, personalization: true }
const ORDER = ['shop.order_placed', { total_cents: 2400, item_count: 2 }] as const

export interface Shopping {
  emitted: number
  delivered: number
  devices: number
  banners: number
}

/** A new person on a new device, who orders for a while and leaves. Every second one goes straight to central. */
async function visit(cluster: Cluster, key: SigningKey, tally: Shopping): Promise<void> {
  const number = tally.devices++
  const [identity, { network }] = [`visitor-${number}`, cluster.founded]
  const options = { network, dir: join(cluster.dir, identity), flushInterval: SECOND }
  const device =
    number % 2 === 0
      ? createClient({ ...options, peers: cluster.addressesOf(cluster.edges) })
      : createLightClient({ ...options, url: cluster.publicUrl })
  device.enrol(identity, async (device_key) => pairingToken(key, { network, identity, device_key }))
  device.setConsent(CONSENT)
  device.onAction('show_ui_banner', () => void tally.banners++)
  for (let order = 0; order < ORDERS_A_VISIT; order++) {
    device.emit(...ORDER)
    await sleep(5 * SECOND)
  }
  // On a loaded machine the few seconds that `shutdown` allows may not do.
  await eventually(`${identity} to deliver`, async () => assert.equal((await device.flush()).waiting, 0))
  const { delivered } = await device.shutdown()
  tally.emitted += ORDERS_A_VISIT
  tally.delivered += delivered
  await rm(options.dir, { recursive: true })
}

/** Steady traffic for the starter bundle: a backend's orders for ever new customers, and devices that come and go. */
export async function shop(cluster: Cluster, key: SigningKey, seconds: number): Promise<Shopping> {
  const tally = { emitted: 0, delivered: 0, devices: 0, banners: 0 }
  const backend = createService({
    network: cluster.founded.network,
    peers: cluster.addressesOf(cluster.edges),
    dir: join(cluster.dir, 'backend'),
    key,
  })
  const visits: Promise<void>[] = []
  const began = performance.now()
  for (let second = 0, orders = 0; second < seconds; second++) {
    if (second % SECONDS_BETWEEN_DEVICES === 0) visits.push(visit(cluster, key, tally))
    for (let count = 0; count < ORDERS_A_SECOND; count++, orders++, tally.emitted++) {
      const identity = `customer-${Math.floor(orders / ORDERS_A_CUSTOMER)}`
      if (orders % ORDERS_A_CUSTOMER === 0) backend.setConsent(identity, CONSENT)
      backend.emit(identity, ...ORDER)
    }
    await sleep(Math.max(0, began + (second + 1) * SECOND - performance.now()))
  }
  await Promise.all(visits)
  const { delivered } = await backend.shutdown()
  return { ...tally, delivered: tally.delivered + delivered }
}
