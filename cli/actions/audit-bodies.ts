import { open, rename, rm } from 'node:fs/promises'
import type { BodyPage } from '../../central/audit/bodies.ts'
import { Rfc3339 } from '../../protocols/time.ts'
import { callAdmin } from '../admin-client.ts'
import { argument } from '../arguments.ts'
import { PRIVATE } from '../files.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'

/** A bare date is its midnight in UTC. */
const timeIn = (text: string, flag: string): string =>
  argument(Rfc3339, /^\d{4}-\d\d-\d\d$/.test(text) ? `${text}T00:00:00Z` : text, flag)

export const exportBodies: Action<AdminOptions & { from?: string; to?: string; out: string }> = async (
  output,
  options,
) => {
  const { from, to, out } = options
  const period = { ...(from && { from: timeIn(from, '--from') }), ...(to && { to: timeIn(to, '--to') }) }
  const counts = { bodies: 0, expired: 0, unsealed: 0 }
  const partial = `${out}.partial`
  const file = await open(partial, 'w', PRIVATE)
  try {
    for (let start: number | null = 0; start !== null; ) {
      const query = new URLSearchParams({ ...period, start: `${start}` })
      const page: BodyPage = await callAdmin(options, `/api/audit/bodies?${query}`)
      await file.appendFile(page.bodies.map((line) => `${JSON.stringify(line)}\n`).join(''))
      counts.bodies += page.bodies.length
      counts.expired += page.expired
      counts.unsealed += page.unsealed
      start = page.next
    }
    await rename(partial, out)
  } finally {
    await file.close()
    await rm(partial, { force: true })
  }
  output.result({ file: out, ...counts })
}
