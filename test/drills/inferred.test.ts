import { join } from 'node:path'
import { expect, it } from 'vitest'
import { readBundleFolder } from '../../cli/bundles/folder.ts'
import { command } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { gatewayBeside, saying } from '../support/gateway.ts'
import { ndjson, SAMPLES } from '../support/samples.ts'
import { scratch } from '../support/scratch.ts'

it('a draft passes the check, and a gateway under it takes its samples and keeps nothing personal', async () => {
  const dir = scratch({ samples: ndjson(SAMPLES) })
  const folder = join(dir, 'bundle')
  await command(['contract', 'infer', join(dir, 'samples'), '--bundle', folder])
  expect((await command(['contract', 'check', folder])).code).toBe(0)

  const { federation, central } = await Federation.withCentral({ bundle: await readBundleFolder(folder) })
  const gateway = await gatewayBeside(federation, central)
  const messages = SAMPLES.filter(({ type }) => type !== 'alias')
  const answer = await gateway.send(messages.map((each) => ({ ...each, ...saying({ Analytics: true }) })))
  expect(answer).toMatchObject({ status: 200, accepted: messages.length })
  const events = await federation.rows('events')
  expect(events).toHaveLength(messages.length)
  expect(JSON.stringify(events)).toContain('Quokka Books')
  expect(JSON.stringify(events)).not.toMatch(/zelda|yorick|quince|cust-/i)
})
