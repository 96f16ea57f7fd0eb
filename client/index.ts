// The `kontinuum-pulse/client` export: an ordered, sealed stream of events to central through any node.

export { Visitor, type VisitorInit } from '../dht/visitor.ts'
export { Id } from '../protocols/canonical.ts'
export { type SigningKey, signingKey } from '../protocols/crypto/keys.ts'
export { PulseError } from '../protocols/errors.ts'
export { ConsentItem, EventItem, type Item } from '../protocols/telemetry/batch.ts'
export type { ItemResult } from '../protocols/telemetry/receipt.ts'
export { type FindRoute, type Route, routeThrough } from './route.ts'
export { type Delivery, Sender, type SenderInit } from './sender.ts'
