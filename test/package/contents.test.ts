import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { dirname, join } from 'node:path'
import { expect, it } from 'vitest'
import { packageFile } from '../../daemon/package.ts'

const read = (...path) => readFileSync(packageFile(...path), 'utf8')
const manifest = JSON.parse(read('package.json'))

/** What a built file loads before it runs. */
const importsOf = (file) =>
  [...read(file).matchAll(/^(?:(?:import|export)\s[^'";()=]*from|import) ['"]([^'"]+)['"]/gm)].map(
    ([, name]) => name,
  )
const lazyImportsOf = (file) =>
  [...read(file).matchAll(/\bimport\(['"]([^'"]+)['"]\)/g)].map(([, name]) => name)

it('depends on what the exports import and on what the programs cannot bundle, and on nothing else', () => {
  const imported = readdirSync(packageFile('dist/lib'), { recursive: true })
    .filter((name) => /\.[jt]s$/.test(name))
    .map((name) => join('dist/lib', name))
    .flatMap((file) => [...importsOf(file), ...lazyImportsOf(file)])
    .filter((name) => !/^[.#]/.test(name) && !isBuiltin(name))
    .map((name) => /^(@[^/]+\/)?[^/]+/.exec(name)[0])
  const unbundled = ['better-sqlite3', 'level', 'z3-solver', '@bokuweb/zstd-wasm']
  const needed = new Set([...imported, ...unbundled])
  expect(Object.keys(manifest.dependencies).sort(), 'what is bundled is a devDependency').toEqual(
    [...needed].sort(),
  )
})

it('builds every file that package.json names', () => {
  const named = JSON.stringify([manifest.bin, manifest.exports, manifest.imports]).match(/dist\/[^"]+/g)
  expect(named.filter((file) => !existsSync(packageFile(file)))).toEqual([])
})

it.each(Object.entries(manifest.bin))('%s loads no library but the parser to answer --help', (_, program) => {
  const loaded = new Set([program])
  for (const file of loaded)
    for (const name of importsOf(file)) if (!isBuiltin(name)) loaded.add(join(dirname(file), name))
  const libraries = [...loaded].flatMap(
    (file) => read(file).match(/(?<=^\/\/ .*node_modules\/)[^/]+/gm) ?? [],
  )
  expect([...new Set(libraries)].sort()).toEqual(['@ungap', 'commander'])
})

it('ships the licences of the libraries in the programs and in the browser bundles', () => {
  expect(read('dist/cli/licenses.txt')).toMatch(/^fastify \d.*, MIT, .*\n(.+\n)*\nMIT License/m)
  expect(read('dist/browser/licenses.txt')).toMatch(/^libp2p \d/m)
})
