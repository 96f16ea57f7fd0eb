import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it } from 'vitest'
import { shopBundle, shopFiles } from '../support/bundles.ts'
import { startDev, statusOf } from '../support/processes.ts'
import { scratch } from '../support/scratch.ts'

it('pulse dev --watch puts a save in force, and still stops when asked', async () => {
  const dir = scratch(shopFiles())
  const { output, central, stop } = await startDev('--bundle', dir, '--watch', '--edges', 0)
  const edit = (shop) => Object.assign(shop.rules[0], { priority: 7 })
  const { id } = shopBundle(edit)
  writeFileSync(join(dir, 'R1.yaml'), shopFiles(edit)['R1.yaml'])
  await expect.poll(() => output.lines.at(-1)).toEqual({ id, monotonic_seq: 2 })
  expect((await statusOf(central)).channels['pulse/main'].current_contract).toBe(id)
  expect((await stop()).code).toBe(0)
})
