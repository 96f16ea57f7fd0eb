import { readFileSync } from 'node:fs'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type BuildOptions, build, type Metafile } from 'esbuild'
import { bundledFilesOf, noticesFor } from './notices.ts'

type Platform = 'node' | 'browser'

const imports: Record<string, { node: string; default: string }> = JSON.parse(
  readFileSync('package.json', 'utf8'),
).imports

/** package.json maps `#store` and its like to built files. This maps them to the sources of those. */
export const sourceAliases = (platform: Platform): Record<string, string> =>
  Object.fromEntries(
    Object.entries(imports).map(([name, built]) => [
      name,
      built[platform === 'node' ? 'node' : 'default'].replace(/dist\/lib\/(.*)\.js$/, '$1.ts'),
    ]),
  )

/** Compiles the entry points, and the sources that they import, into `outdir`. */
export async function compile(platform: Platform, outdir: string, options: BuildOptions): Promise<Metafile> {
  const { metafile } = await build({
    bundle: true,
    format: 'esm',
    alias: sourceAliases(platform),
    logLevel: 'warning',
    ...options,
    platform,
    outdir,
    metafile: true,
  })
  return metafile
}

/** A page has no node_modules, so its libraries go into the bundle, and their licences into a file beside it. */
export async function bundleForBrowsers(outdir: string, options: BuildOptions): Promise<Metafile> {
  const metafile = await compile('browser', outdir, options)
  await writeFile(join(outdir, 'licenses.txt'), noticesFor(bundledFilesOf(metafile)))
  return metafile
}
