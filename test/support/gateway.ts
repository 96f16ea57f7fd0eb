import { randomUUID } from 'node:crypto'
import { expect } from 'vitest'
import { compileBundle } from '../../contracts/compile.ts'
import { GatewayConfig } from '../../daemon/gateway/config.ts'
import { gatewayWith } from '../../daemon/gateway/gateway.ts'
import { shopFiles } from './bundles.ts'
import { key } from './records.ts'

/** The small shop, with a mapping for Segment's messages. */
export function mappedBundle(edit = () => {}) {
  const files = shopFiles((shop) => {
    const { order } = shop.events
    order.external_names = ['Order Completed']
    order.fields.skus = { type: 'list<string>', pii: false, from: 'products[].sku' }
    const event = (name, allowed_sources, fields) => ({
      ...order,
      external_names: [name],
      allowed_sources,
      fields,
    })
    shop.events.viewed = event('page', ['public', 'billing'], { path: { type: 'string', pii: false } })
    shop.events.traits = event('identify', ['billing'], { plan: { type: 'enum[free, pro]', pii: false } })
    shop.dimensions = {
      plan: { type: 'enum[free, pro]', sources: [{ event: 'shop.traits', field: 'plan' }] },
    }
    shop.purposes.offers.external_names = ['Advertising']
    shop.actions.mail = { target: 'external_provider', side_effect: 'outbound_message', audit_class: 'mail' }
    edit(shop)
  })
  files['telemetry.yaml'] += 'profile:\n  first_name: { type: string, purpose: offers }\n'
  return compileBundle(new Map(Object.entries(files)))
}

export const saying = (categoryPreferences, context = {}) => ({
  context: { consent: { categoryPreferences }, ...context },
})

export const YES = saying({ analytics: true, offers: true })

export const track = (userId, more = {}) => ({
  type: 'track',
  event: 'Order Completed',
  userId,
  messageId: randomUUID(),
  properties: { cents: 100 },
  ...more,
})

export const identify = (userId, more = {}) => ({
  type: 'identify',
  userId,
  messageId: randomUUID(),
  ...more,
})

/** Starts an edge with a gateway. The same name starts the same one again. */
export async function gatewayBeside(federation, central, { name = 'gateway', ...settings } = {}) {
  const createGateway = gatewayWith(GatewayConfig.parse(settings), key('billing'))
  const node = await federation.edgeBeside(name, central, { createGateway })
  const newKey = async (keyName, isPublic = false, write_key = `${keyName}-`.padEnd(32, 'x')) => {
    await node.admin('/api/write-keys', 'POST', { name: keyName, public: isPublic, write_key })
    return write_key
  }
  const secret = await newKey('backend')
  const post = async (path, body, { as = secret, headers } = {}) => {
    const response = await fetch(node.gatewayUrl + path, {
      method: 'POST',
      headers: { ...(as && { authorization: `Basic ${btoa(`${as}:`)}` }), ...headers },
      body: typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body),
    })
    return { status: response.status, headers: response.headers, ...(await response.json()) }
  }
  const drained = () => expect.poll(() => node.status().queue_depth).toBe(0)
  /** Sends a batch a second after the last, and waits until central has it. */
  const send = async (batch, options) => {
    if (federation.now) federation.now += 1000
    const answer = await post('/v1/batch', { batch }, options)
    await drained()
    return answer
  }
  return Object.assign(node, { secret, newKey, post, drained, send })
}
