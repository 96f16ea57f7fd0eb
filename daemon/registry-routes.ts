import type { FastifyInstance } from 'fastify'
import * as z from 'zod'
import type { RecordStore } from '../dht/record-store.ts'
import { Id } from '../protocols/canonical.ts'
import { PulseError } from '../protocols/errors.ts'
import { parse } from '../protocols/parse.ts'

const Pin = z.strictObject({ id: Id })

export function registryRoutes(admin: FastifyInstance, records: RecordStore): void {
  admin.post('/api/registry/pin', async ({ body }) => {
    const { id } = parse(Pin, body, 'the request')
    const { ledger } = records
    if (!ledger.registryChain.get(id)) throw new PulseError('not_found', `this node holds no registry ${id}`)
    await records.pinRegistry(id)
    return { pinned: id, registry: ledger.registries.length, frozen: ledger.isFrozen }
  })
}
