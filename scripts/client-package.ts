// The contents of `@kontinuum/pulse-client`. They are derived from the built exports and from Pulse's own
// package.json, so that the two packages cannot drift apart.

import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { build, type Plugin } from 'esbuild'
import { dependenciesOf, importsOf } from './imports.ts'
import { bundledFilesOf, noticesFor } from './notices.ts'

/**
 * Browsers get a small part of each of these libraries, and installing them whole would add 14 MB: a template
 * compiler with its minifier, post-quantum ciphers, and source maps. So a module that imports one gets a
 * copy of the part that it uses. The libraries which that part imports stay dependencies.
 */
const INLINED = ['handlebars', '@panva/hpke-noble', 'lru-cache']

const isInlined = (specifier: string) => INLINED.some((name) => `${specifier}/`.startsWith(`${name}/`))

const readManifest = (folder: string) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))

const pulse = readManifest('.')

/** The built files with this extension that the exports reach. tsc also writes many that no app would load. */
function reachableFiles(extension: '.js' | '.d.ts'): string[] {
  const built = (path: string) => join(path.replace(/\.[jt]s$/, extension))
  const entries = Object.values<string>(pulse.exports).filter((path) => path.endsWith('.js'))
  const files = new Set(entries.map(built))
  for (const file of files)
    for (const specifier of importsOf(file)) {
      const paths = specifier.startsWith('.')
        ? [join(dirname(file), specifier)]
        : Object.values<string>(pulse.imports[specifier] ?? {})
      for (const path of paths) files.add(built(path))
    }
  return [...files]
}

/** Leaves every import as it is, except those of the inlined libraries and those between their own files. */
const onlyInlined: Plugin = {
  name: 'only-inlined',
  setup(plugin) {
    plugin.onResolve({ filter: /./ }, ({ path, importer, kind }) => {
      const isWithinLibrary = path.startsWith('.') && importer.includes('node_modules')
      if (kind === 'entry-point' || isInlined(path) || isWithinLibrary) return undefined
      return { external: true, sideEffects: false }
    })
  },
}

async function inlineLibraries(folder: string): Promise<void> {
  const { metafile } = await build({
    entryPoints: reachableFiles('.js').filter((file) => importsOf(file).some(isInlined)),
    outbase: '.',
    outdir: folder,
    bundle: true,
    format: 'esm',
    metafile: true,
    plugins: [onlyInlined],
  })
  writeFileSync(join(folder, 'dist/lib/licenses.txt'), noticesFor(bundledFilesOf(metafile)))
}

function manifestFor(folder: string) {
  const ranges: Record<string, string> = Object.assign(
    {},
    ...INLINED.map((name) => readManifest(join('node_modules', name)).dependencies),
    pulse.dependencies,
  )
  const dependencies = dependenciesOf(join(folder, 'dist/lib')).map((name) => {
    if (!ranges[name]) throw new Error(`the exports import ${name}; add it to "dependencies" in package.json`)
    return [name, ranges[name]]
  })
  // The package's name already says "client", so `./client` becomes `.` and `./client/light` becomes `./light`.
  const exports = Object.entries(pulse.exports).map(([path, file]) => [
    path.replace(/^\.\/client\b/, '.'),
    file,
  ])
  return {
    name: '@kontinuum/pulse-client',
    version: pulse.version,
    description: 'The Kontinuum Pulse SDK: send events, receive actions and verify receipts',
    license: pulse.license,
    type: pulse.type,
    engines: pulse.engines,
    exports: Object.fromEntries(exports),
    imports: pulse.imports,
    dependencies: Object.fromEntries(dependencies),
  }
}

/** Fills an empty folder with the package, ready for `npm pack`. Pulse must have been built. */
export async function writeClientPackage(folder: string): Promise<void> {
  for (const path of [...reachableFiles('.js'), ...reachableFiles('.d.ts'), 'LICENSE'])
    cpSync(path, join(folder, path))
  cpSync('scripts/client-readme.md', join(folder, 'README.md'))
  await inlineLibraries(folder)
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify(manifestFor(folder), null, 2)}\n`)
}
