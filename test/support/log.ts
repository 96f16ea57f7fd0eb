import { digestEpoch, proveInEpoch, tileAround } from '../../protocols/audit/epoch.ts'
import { hashBody, hashHeader, hashRecordId, NO_HASH, packHeader } from '../../protocols/audit/header.ts'
import { concat } from '../../protocols/bytes.ts'
import { chainOf, rootAfter } from './records.ts'

export const idAt = (index) => `01J${String(index).padStart(23, '0')}`

export const SALT = new Uint8Array(16).fill(0xab)

/** The headers of an audit log. The body of each is `{"n": index}`, unless `bodyAt` says otherwise. */
export const logOf = (length, bodyAt = (index) => ({ n: index })) =>
  chainOf(length, (previous, index) =>
    packHeader(
      index,
      previous ? hashHeader(previous) : NO_HASH,
      hashRecordId(idAt(index)),
      hashBody(SALT, JSON.stringify(bodyAt(index))),
    ),
  )

export const sourceOf =
  (log) =>
  async ({ from, to }) =>
    concat(...log.slice(from, Math.min(to, from + 300)))

/** The root of the `count` headers after `previous`, and a way to prove each. */
export async function sealed(network, previous, count, overrides = {}) {
  const to = (previous?.range.to ?? 0) + count
  const source = sourceOf(logOf(to))
  const { tiles, ...digest } = await digestEpoch(previous, to, source)
  const root = rootAfter(network, previous, count, { ...digest, ...overrides })
  const prove = async (index) => proveInEpoch(root, index, await source(tileAround(root, index)), tiles)
  return { root, prove }
}
