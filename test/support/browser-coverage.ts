import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { pathToFileURL } from 'node:url'
import { mergeProcessCovs } from '@bcoe/v8-coverage'
import { convert } from 'ast-v8-to-istanbul'
import { inject, onTestFinished } from 'vitest'
import { parseAstAsync } from 'vitest/node'
import { packageFile } from '../../daemon/package.ts'

const isOfConsole = (file) => file.startsWith(packageFile('console/'))

/** From V8's counts in one built chunk to those of the console's sources in it. */
async function bySource({ url, functions }) {
  const file = packageFile('dist/console', url)
  const [code, map] = [file, `${file}.map`].map((each) => readFileSync(each, 'utf8'))
  const files = await convert({
    code,
    ast: parseAstAsync(code),
    sourceMap: JSON.parse(map),
    coverage: { url: pathToFileURL(file).href, functions },
  })
  return Object.fromEntries(Object.entries(files).filter(([source]) => isOfConsole(source)))
}

/** Under `--coverage`, counts what `page` runs of the console, and leaves it on the test for coverage.ts. */
export async function measureCoverage(page) {
  if (!inject('measuresCoverage')) return
  const taken = []
  const start = () => page.coverage.startJSCoverage()
  const take = async () => {
    const scripts = await page.coverage.stopJSCoverage()
    const chunks = scripts.filter(({ url }) => /\/console\/[\w-]+\.js$/.test(url))
    taken.push({ result: chunks.map(({ url, functions }) => ({ url: basename(url), functions })) })
  }
  // Chromium forgets a document's counts when it leaves the document.
  for (const name of ['goto', 'reload']) {
    const navigate = page[name].bind(page)
    page[name] = (...args) =>
      take()
        .then(start)
        .then(() => navigate(...args))
  }
  await start()
  onTestFinished(async ({ task: { meta } }) => {
    await take()
    meta.browserCoverage ??= []
    for (const script of mergeProcessCovs(taken).result) meta.browserCoverage.push(await bySource(script))
  })
}
