import * as z from 'zod/mini'
import { NodeRecord } from './node.ts'
import { Pointer } from './pointer.ts'
import { Registry } from './registry.ts'
import { Root } from './root.ts'
import { signed } from './signed.ts'

/** The payloads that form hash-linked chains. */
export type Linked = Registry | Pointer | Root

export const AnyRecord = signed(z.discriminatedUnion('type', [Registry, Pointer, Root, NodeRecord]))
export type AnyRecord = z.infer<typeof AnyRecord>

export const REGISTRY_CHAIN = 'registry'
export const AUDIT_CHAIN = 'audit'

/**
 * The name of the chain that a payload belongs to. A channel's chain has the channel's name, which always
 * contains a slash.
 */
export function chainOf(payload: Linked): string {
  if (payload.type === 'pointer') return payload.channel
  return payload.type === 'registry' ? REGISTRY_CHAIN : AUDIT_CHAIN
}

export function positionOf(payload: Linked): number {
  if (payload.type === 'pointer') return payload.monotonic_seq
  return payload.type === 'registry' ? payload.number : payload.epoch
}

export function describeRecord(payload: Linked): string {
  if (payload.type === 'pointer') return `pointer ${payload.monotonic_seq} of ${payload.channel}`
  return payload.type === 'registry' ? `registry ${payload.number}` : `the root of epoch ${payload.epoch}`
}
