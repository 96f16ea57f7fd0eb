import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { createBLAKE3 } from 'hash-wasm'
import { programPath } from '../cli/dev/supervisor.ts'
import { digestEpoch } from '../protocols/audit/epoch.ts'
import { pageLine } from '../protocols/audit/export.ts'
import { HEADER_BYTES, hashHeader, NO_HASH, packHeader } from '../protocols/audit/header.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { type Id, idFromDigest, idOf } from '../protocols/canonical.ts'
import { MAX_HEADERS } from '../protocols/exchanges/audit.ts'
import { Root } from '../protocols/records/root.ts'
import { sign } from '../protocols/records/signed.ts'
import { HOUR, instant, SECOND } from '../protocols/time.ts'
import { auditKey, firstRegistry, signed } from './authority.ts'
import type { Row } from './measure.ts'
import { timed, times } from './timing.ts'

const RECORDS = 1_000_000
const EPOCHS = 100
const EACH = RECORDS / EPOCHS

function chainOfHeaders(): Buffer {
  const headers = randomBytes(RECORDS * HEADER_BYTES)
  for (let index = 0, last = NO_HASH; index < RECORDS; index++) {
    const at = index * HEADER_BYTES
    const header = packHeader(index, last, headers.subarray(at, at + 32), headers.subarray(at + 32, at + 64))
    headers.set(header, at)
    last = hashHeader(header)
  }
  return headers
}

const between = (headers: Buffer, from: number, to: number): Buffer =>
  headers.subarray(from * HEADER_BYTES, to * HEADER_BYTES)

/** One for each hour up to now. */
async function rootsOver(headers: Buffer, network: Id): Promise<Root[]> {
  const [roots, start]: [Root[], number] = [[], Date.now() - EPOCHS * HOUR]
  for (let epoch = 1; epoch <= EPOCHS; epoch++) {
    const [previous, range] = [roots.at(-1), { from: (epoch - 1) * EACH, to: epoch * EACH }]
    const { merkle_root, last_hash } = await digestEpoch(previous, range.to, async ({ from, to }) =>
      between(headers, from, to),
    )
    roots.push(
      Root.parse({
        ...{
          type: 'audit_root',
          version: 1,
          network,
          epoch,
          previous_hash: previous ? idOf(previous) : null,
        },
        ...{ range, record_count: EACH, merkle_root, last_hash, contract_id: null },
        ...{ timestamp: instant(start + epoch * HOUR), next_due: instant(start + (epoch + 1) * HOUR) },
      }),
    )
  }
  return roots
}

function* pagesOf(headers: Buffer, roots: Root[]): Generator<string> {
  for (const { range } of roots)
    for (let from = range.from; from < range.to; from += MAX_HEADERS)
      yield pageLine(between(headers, from, Math.min(range.to, from + MAX_HEADERS)))
}

const hasher = await createBLAKE3()
const [leaf, node] = [new Uint8Array(1 + HEADER_BYTES), new Uint8Array(65).fill(1, 0, 1)]

/** An epoch's hashes and nothing else, each with one call of `update`, which is the quickest way to them. */
function bareRoot(headers: Buffer): Id {
  const level = times(EACH, (index) => {
    leaf.set(between(headers, index, index + 1), 1)
    return hasher.init().update(leaf).digest('binary')
  })
  for (let size = EACH; size > 1; size = Math.ceil(size / 2)) {
    for (let at = 0; at + 1 < size; at += 2) {
      node.set(level[at] as Uint8Array, 1)
      node.set(level[at + 1] as Uint8Array, 33)
      level[at / 2] = hasher.init().update(node).digest('binary')
    }
    if (size % 2 === 1) level[(size - 1) / 2] = level[size - 1] as Uint8Array
  }
  return idFromDigest(level[0] as Uint8Array)
}

/** The whole command is timed, from its start to its exit. */
export const auditVerify: Row = {
  name: 'audit-verify',
  unit: 'records/s',
  baseline: 'only the same BLAKE3 calls, over headers that are in memory',
  aim: 0.33,
  rounds: 3,
  warmsUp: false,
  async setup() {
    const [registry, headers] = [firstRegistry(), chainOfHeaders()]
    const network = idOf(registry)
    const roots = await rootsOver(headers, network)
    const registries = [JSON.parse(fromUtf8(signed(registry)))]
    const opening = { type: 'audit_export', version: 1, network, epochs: EPOCHS, registries }
    const records = [opening, ...roots.map((root) => sign(root, auditKey))].map((each) =>
      JSON.stringify(each),
    )
    const dir = await mkdtemp(join(tmpdir(), 'pulse-bench-'))
    const file = join(dir, 'export.ndjson')
    await writeFile(
      file,
      [...records, ...pagesOf(headers, roots)].map((line) => `${line}\n`),
    )

    const command = [programPath('pulse'), 'audit', 'check', file, '--network', network, '--json']
    const rateOf = async (work: () => unknown): Promise<number> => (SECOND * RECORDS) / (await timed(work))
    return {
      pulse: () =>
        rateOf(async () => {
          const { epochs, records } = JSON.parse(
            (await promisify(execFile)(process.execPath, command)).stdout,
          )
          assert.deepEqual([epochs, records], [EPOCHS, RECORDS])
        }),
      baseline: () =>
        rateOf(() => {
          for (const { range, merkle_root } of roots)
            assert.equal(bareRoot(between(headers, range.from, range.to)), merkle_root)
        }),
      close: () => rm(dir, { recursive: true }),
    }
  },
}
