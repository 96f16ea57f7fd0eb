import type { FileHandle } from 'node:fs/promises'
import type { BodyPage } from '../../central/audit/bodies.ts'
import { pagesOf } from '../admin-client.ts'
import { dateOrTime } from '../arguments.ts'
import { fillFile, PRIVATE } from '../files.ts'
import type { AdminOptions } from '../options.ts'
import type { Action } from '../program.ts'

type Options = AdminOptions & { from?: string; to?: string; out: string }

export const exportBodies: Action<Options> = async (output, options) => {
  const period = { from: dateOrTime(options.from, '--from'), to: dateOrTime(options.to, '--to') }
  const counts = { bodies: 0, expired: 0, unsealed: 0 }
  const fill = async (draft: FileHandle): Promise<void> => {
    for await (const page of pagesOf<BodyPage>(options, '/api/audit/bodies', period, 'start')) {
      await draft.appendFile(page.bodies.map((line) => `${JSON.stringify(line)}\n`).join(''))
      counts.bodies += page.bodies.length
      counts.expired += page.expired
      counts.unsealed += page.unsealed
    }
  }
  await fillFile(options.out, fill, PRIVATE)
  output.result({ file: options.out, ...counts })
}
