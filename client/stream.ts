// The `kontinuum-pulse/client/stream` export: what `pulse emit` imports a file with. It keeps many batches
// on their way at once, gives a result for each item, and holds nothing on the disk.

export { Visitor, type VisitorInit } from '../dht/visitor.ts'
export { Id } from '../protocols/canonical.ts'
export { type SigningKey, signingKey } from '../protocols/crypto/keys.ts'
export { PulseError } from '../protocols/errors.ts'
export { ConsentItem, EventItem, type Item } from '../protocols/telemetry/batch.ts'
export type { ItemResult } from '../protocols/telemetry/receipt.ts'
export { type FindRoute, type Route, routeThrough } from './route.ts'
export { type Delivery, Sender, type SenderInit } from './sender.ts'
