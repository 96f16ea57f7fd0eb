import { describe, expect, it } from 'vitest'
import { BodyCheck } from '../../protocols/audit/bodies.ts'
import { checkDeep } from '../../protocols/audit/deep.ts'
import { checkExport, openingLines, pageLine } from '../../protocols/audit/export.ts'
import { checkRoots } from '../../protocols/audit/roots.ts'
import { concat, toHex } from '../../protocols/bytes.ts'
import { idOf } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { logOf, SALT, sealed, sourceOf } from '../support/log.ts'
import { ANCHORS, founded, key, registryAfter, signedBy } from '../support/records.ts'
import { refusal } from '../support/refusal.ts'

const page = (from, to, log = logOf(to)) => pageLine(concat(...log.slice(from, to)))
const LOST = '{"headers":""}'

/** Four epochs of three records. The third declares the second lost. Lines 6 to 9 are their pages. */
async function exported() {
  const { ledger, network, first } = founded()
  const restored = { backup_taken_at: null, lost: { from: 3, to: 6 }, carried_over: 0 }
  const roots = []
  for (const more of [{}, {}, { restored }, {}])
    roots.push((await sealed(network, roots.at(-1), 3, more)).root)
  for (const root of roots) ledger.admit(signedBy(root, 'audit'))
  const linesNow = () => [
    ...openingLines(ledger, checkRoots(ledger)),
    ...[0, 3, 6, 9].map((at) => page(at, at + 3)),
  ]
  return { ledger, network, first, roots, linesNow, lines: linesNow() }
}

describe('an export', () => {
  it('verifies from the network id alone, however it is paged and spaced', async () => {
    const { network, lines } = await exported()
    const saved = ['', ...lines.toSpliced(5, 1, page(0, 1), page(1, 3)), ' '].map((line) => `\uFEFF${line}\r`)
    const epochs = []
    const checked = await checkExport(saved, network, ({ payload }) => void epochs.push(payload.epoch))
    expect(checked).toMatchObject({ chain: { records: 12 }, as_of_registry: 1, lost: [] })
    expect(epochs).toEqual([1, 2, 3, 4])
    await expect(checkExport(lines, idOf('other'))).rejects.toThrow(
      'line 1: the export is not from the network',
    )
  })

  it('verifies after the key that signed its roots is retired', async () => {
    const { ledger, network, first, roots, linesNow } = await exported()
    const central = { ...first.central, audit_key: key('audit-2').publicKey }
    const audit_pin = { epoch: 3, id: idOf(roots[2]) }
    ledger.admit(signedBy(registryAfter(first, { central, audit_pin }), ...ANCHORS))
    ledger.admit(signedBy(roots[3], 'audit-2'))
    const lines = linesNow().with(4, JSON.stringify(signedBy(roots[3], 'audit-2')))
    expect(await checkExport(lines, network)).toMatchObject({ as_of_registry: 2, chain: { records: 12 } })
  })

  const resigned = (lines, ...names) =>
    lines.with(1, JSON.stringify(signedBy(JSON.parse(lines[1]).payload, ...names)))
  it.each([
    ['is cut short', (lines) => lines.slice(0, -1), 'line 8: the file ends too early'],
    ['goes on', (lines) => [...lines, page(12, 13)], 'line 10: there is more after the last epoch'],
    ['has a torn line', (lines) => lines.with(6, lines[6].slice(1)), 'line 7: it is damaged'],
    ['has a line of another kind', (lines) => lines.with(6, '{}'), 'line 7: headers'],
    ['repeats a root', (lines) => lines.with(4, lines[3]), 'a root is repeated'],
    ['has an unsigned root', (lines) => resigned(lines), 'epoch 1 has 0 of the 1 signatures'],
    ["has a stranger's signature", (lines) => resigned(lines, 'audit', 'mallory'), "a stranger's"],
    ['has a page across two epochs', (lines) => lines.with(6, page(3, 7)), 'the page does not fit epoch 2'],
    [
      'has part of a header',
      (lines) => lines.with(5, pageLine(logOf(1)[0].slice(1))),
      'does not fit epoch 1',
    ],
    ['leaves out an epoch before a loss', (lines) => lines.with(5, LOST), 'epoch 1: record 0 is missing'],
    ['leaves out an epoch after a loss', (lines) => lines.with(7, LOST), 'epoch 3: record 6 is missing'],
    ['alters an epoch that is declared lost', (lines) => lines.with(6, page(4, 6)), 'record 3 is missing'],
  ])('is refused if it %s', async (_, change, problem) => {
    const { network, lines } = await exported()
    await expect(checkExport(change(lines), network)).rejects.toThrow(refusal(expect.any(String), problem))
  })

  it('may leave out an epoch that central declared lost, and says so', async () => {
    const { network, lines } = await exported()
    expect((await checkExport(lines.with(6, LOST), network)).lost).toEqual([2])
  })
})

describe('a deep check', () => {
  it('goes on from the epoch at which an earlier one stopped', async () => {
    const asked = []
    const withHeaders = ({ epoch }, check) => asked.push(epoch) && check(sourceOf(logOf(12)))
    await checkDeep(checkRoots((await exported()).ledger), { withHeaders, after: 2 })
    expect(asked).toEqual([3, 4])
  })

  it('does not call an epoch lost only because nobody answers', async () => {
    const silence = new PulseError('unreachable', 'nobody answers', 'unknown')
    const check = checkDeep(checkRoots((await exported()).ledger), {
      withHeaders: () => Promise.reject(silence),
    })
    await expect(check).rejects.toBe(silence)
    const undeclared = { ...checkRoots((await exported()).ledger), gaps: [] }
    await expect(checkDeep(undeclared, { withHeaders: () => Promise.reject(silence) })).rejects.toBe(silence)
  })
})

describe("an auditor's file of bodies", () => {
  const line = (index, more) => JSON.stringify({ index, salt: toHex(SALT), body: { n: index }, ...more })

  async function compared(bodyLines, change = (lines) => lines) {
    const { network, lines } = await exported()
    const bodies = await BodyCheck.read(bodyLines)
    await checkExport(change(lines), network, undefined, bodies.see)
    return [bodies.matched, bodies.unmatched]
  }

  it('is matched against the sealed headers, and those that have none are counted', async () => {
    expect(await compared([`\uFEFF${line(1)}\r`, ' ', line(7), line(12)])).toEqual([2, 1])
  })

  it('is refused if a body is not the one that was sealed', async () => {
    await expect(compared([line(4, { body: { n: 5 } })])).rejects.toThrow(
      'the body of record 4 is not the one',
    )
  })

  it('cannot be vouched for by made-up headers in an epoch that is declared lost', async () => {
    const body = { granted: 'nothing' }
    const madeUp = logOf(4, (n) => (n === 3 ? body : { n }))
    const forging = (lines) => lines.toSpliced(6, 1, page(3, 4, madeUp), LOST)
    await expect(compared([line(3, { body })], forging)).rejects.toThrow('epoch 2: record 4 is missing')
  })

  it.each([
    [line(1), 'line 2 of the bodies repeats record 1'],
    [line(2).slice(1), 'line 2 of the bodies is damaged'],
    [line(2, { salt: `${toHex(SALT)}00` }), 'salt: expected 16 bytes in hex'],
    [line(2, { body: null }), 'body: expected an object'],
    [line(2, { body: 'text' }), 'body: expected an object'],
  ])('is refused with the line at fault: %s', async (second, problem) => {
    await expect(BodyCheck.read([line(1), second])).rejects.toThrow(problem)
  })
})
