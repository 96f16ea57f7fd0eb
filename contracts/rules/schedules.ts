import { Cron } from 'croner'
import * as z from 'zod'
import { messageOf } from '../../protocols/errors.ts'
import { MINUTE, SECOND } from '../../protocols/time.ts'
import type { ParsedKeys, SourceNode } from '../documents/source-node.ts'

export interface Schedule {
  /** Rules whose schedules have the same key run together, and so compete with each other. */
  key: string
  cron: string
  timezone: string
  /** Returns the last time at or before `now` at which the schedule was due. */
  latest(now: number): number | undefined
}

export const CRON = {
  cron: z
    .string()
    .regex(/^[\w*,/#-]+(?: [\w*,/#-]+){4}$/, 'expected five fields, such as "0 9 * * *" for 09:00 daily'),
  timezone: z.string().default('UTC'),
}

function isTimezone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone }))
  } catch {
    return false
  }
}

export const readSchedule = (node: SourceNode): Schedule | undefined =>
  scheduleOf(node, node.read({ ...CRON, cohort: z.string() }))

export function scheduleOf(
  node: SourceNode,
  { cron, timezone }: ParsedKeys<typeof CRON>,
): Schedule | undefined {
  if (timezone !== undefined && !isTimezone(timezone)) {
    node
      .at('timezone')
      .report('invalid_value', `unknown time zone "${timezone}"; expected one such as Europe/Berlin`)
    return undefined
  }
  if (cron === undefined || timezone === undefined) return undefined
  try {
    // A Cron that is given no callback sets no timer, and only calculates dates.
    const calendar = new Cron(cron, { timezone, mode: '5-part' })
    if (!calendar.nextRun(new Date(0))) throw new Error('no such day ever comes')
    // The result is cached, because it is asked for several times a second and changes only once a minute.
    let known: { minute: number; time: number | undefined } | undefined
    const latest = (now: number): number | undefined => {
      const minute = Math.floor(now / MINUTE) * MINUTE
      if (known?.minute !== minute)
        known = { minute, time: calendar.previousRuns(1, new Date(minute + SECOND))[0]?.getTime() }
      return known.time
    }
    return { key: `schedule:${cron} ${timezone}`, cron, timezone, latest }
  } catch (error) {
    node.at('cron').report('invalid_value', `cron: ${messageOf(error).replace(/^Cron\w+: /, '')}`)
    return undefined
  }
}
