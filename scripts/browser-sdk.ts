import { writeFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import { build } from 'rolldown'
import { sourceAliases } from './bundle.ts'
import { noticesFor } from './notices.ts'

/**
 * The SDK for a page with no bundler: one file for each mode. Rolldown drops unused schemas and the unused
 * parts of a namespace, which esbuild keeps, and that is a tenth of light mode.
 */
export async function browserSdk(): Promise<void> {
  const alias = Object.entries(sourceAliases('browser')).map(([name, file]) => [name, resolve(file)])
  const results = await build(
    ['client', 'light'].map((mode) => ({
      input: `client/browser/${mode}.ts`,
      platform: 'browser' as const,
      resolve: { alias: Object.fromEntries(alias) },
      output: { file: `dist/browser/${mode}.js`, minify: true, comments: false, codeSplitting: false },
    })),
  )
  const files = results.flatMap(({ output: [chunk] }) => chunk.moduleIds)
  await writeFile('dist/browser/licenses.txt', noticesFor(files))
}
