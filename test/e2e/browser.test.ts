import { once } from 'node:events'
import { existsSync, readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { chromium } from 'playwright-core'
import { expect, it, onTestFinished } from 'vitest'
import { desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'

const executablePath = process.env.PATH.split(delimiter)
  .map((dir) => join(dir, 'chromium'))
  .find(existsSync)

it.skipIf(!executablePath)('kontinuum-pulse/verify checks a receipt and an export in Chromium', async () => {
  const { federation, central } = await Federation.withCentral({ isLive: true })
  const { run, path } = desk(federation, await federation.edgeBeside('edge', central))
  await federation.decide(central, 3)
  await central.seal()
  const [{ decision_id }] = await central.decisions()
  await run(`audit prove ${decision_id} --out @receipt.json`)
  await run('audit export --out @log.ndjson')

  const contents = "import * as verify from 'kontinuum-pulse/verify'; globalThis.verify = verify"
  const stdin = { contents, resolveDir: fileURLToPath(new URL('../..', import.meta.url)) }
  const { outputFiles } = await build({ stdin, bundle: true, platform: 'browser', write: false })
  const server = createServer((_, response) => response.end()).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const browser = await chromium.launch({ executablePath })
  onTestFinished(() => browser.close().then(() => server.close()))
  const page = await browser.newPage()
  await page.goto(`http://127.0.0.1:${server.address().port}`)
  await page.addScriptTag({ content: outputFiles[0].text })

  const [receipt, log] = ['receipt.json', 'log.ndjson'].map((name) => readFileSync(path(name), 'utf8'))
  const results = await page.evaluate(
    async ({ receipt, log, network }) => {
      const { checkReceipt, checkExport } = globalThis.verify
      const forged = JSON.parse(receipt)
      forged.header.index++
      return {
        checked: checkReceipt(JSON.parse(receipt), network).decision_id,
        records: (await checkExport(log.split('\n'), network)).chain.records,
        refusal: await Promise.resolve()
          .then(() => checkReceipt(forged, network))
          .catch(({ code }) => code),
      }
    },
    { receipt, log, network: federation.network },
  )
  expect(results).toEqual({ checked: decision_id, records: 5, refusal: 'invalid' })
})
