import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join, relative, sep } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { describe, expect, it } from 'vitest'

const ROOT = fileURLToPath(new URL('..', import.meta.url))
const FOLDERS = ['protocols', 'policy', 'contracts', 'dht', 'client', 'daemon', 'central', 'cli']
const DOMAINS = ['storage', 'audit', 'people', 'events', 'decisions', 'actions', 'analytics', 'monitoring']

/**
 * Central's modules, each of which may import only from those before it. A module is a folder, with those of
 * its subfolders that are not listed themselves.
 */
const MODULES = [
  'storage/db',
  'storage/questions',
  'audit',
  'people/identity',
  'people/subjects',
  'events/features',
  'actions',
  'decisions/experiments/assignments',
  'decisions/models/scores',
  'decisions/engine',
  'events/retention',
  'events/backfill',
  'people/devices',
  'people/merging',
  'events/ingest',
  'people/rights',
  'storage',
  // The files at the top wire the modules together. Only the modules from here on may import `core.ts`.
  '',
  'events',
  'decisions',
  'decisions/authoring',
  'people/rotation',
  'people',
  'actions/dispatch',
  'actions/cohorts',
  'people/referrals',
  'people/devices/calls',
  'decisions/experiments',
  'decisions/models',
  'analytics/insights',
  'analytics/llm',
  'analytics/shadow',
  'monitoring/fleet',
  'monitoring',
  'analytics/reporting',
  'analytics/exports',
]
/** These files wire modules together, or open and back up the stores of all, so they may import any. */
const WIRING = /^central\/([^/]+|[^/]+\/capability|storage\/(open|backup))\.ts$/

/** The module that a file of central belongs to, given the parts of its path. */
function moduleOf(parts) {
  const folder = parts.slice(1, -1).join('/')
  return MODULES.includes(folder) ? folder : moduleOf(parts.slice(0, -1))
}

const sourcesIn = (folder) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => name.endsWith('.ts'))
    .map((name) => join(folder, name))

/** Every relative import in the source, of types too, as the parts of both paths. */
const imports = FOLDERS.flatMap(sourcesIn).flatMap((file) =>
  [...readFileSync(join(ROOT, file), 'utf8').matchAll(/(?:from|import)\s*\(?'(\.[^']+)'/g)].map(
    ([, target]) => ({
      from: file.split(sep),
      to: relative(ROOT, join(ROOT, dirname(file), target)).split(sep),
    }),
  ),
)

describe('the import order', () => {
  it('lets a folder import only from those before it', () => {
    const rank = ([folder]) => (FOLDERS.includes(folder) ? FOLDERS.indexOf(folder) : Infinity)
    expect(imports.length).toBeGreaterThan(500)
    expect(imports.filter(({ from, to }) => rank(to) > rank(from))).toEqual([])
  })

  it("holds among central's modules too", () => {
    const folders = readdirSync(join(ROOT, 'central')).filter((name) => !name.endsWith('.ts'))
    expect(folders.sort()).toEqual(DOMAINS.toSorted())
    const modules = new Set(sourcesIn('central').map((file) => moduleOf(file.split(sep))))
    expect([...modules].sort()).toEqual(MODULES.toSorted())

    const rank = (parts) => MODULES.indexOf(moduleOf(parts))
    const inside = imports.filter(({ from, to }) => from[0] === 'central' && to[0] === 'central')
    const backwards = inside.filter(({ from, to }) => !WIRING.test(from.join('/')) && rank(to) > rank(from))
    expect(backwards.map(({ from, to }) => `${from.join('/')} imports ${to.join('/')}`)).toEqual([])
  })

  it('lets no files import each other in a circle, not even for their types', () => {
    const targets = new Map()
    for (const { from, to } of imports)
      targets.set(from.join('/'), [...(targets.get(from.join('/')) ?? []), to.join('/')])
    const [circles, checked] = [[], new Set()]
    const visit = (file, path) => {
      if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file].join(' > '))
      else if (!checked.has(file)) {
        for (const target of targets.get(file) ?? []) visit(target, [...path, file])
        checked.add(file)
      }
    }
    for (const file of targets.keys()) visit(file, [])
    expect(circles).toEqual([])
  })

  it('is the one that docs/contributing/architecture.md gives', () => {
    const page = readFileSync(join(ROOT, 'docs/contributing/architecture.md'), 'utf8')
    const listed = [...page.matchAll(/^\| `([a-z]+)\/` \|/gm)].map(([, folder]) => folder)
    expect(listed).toEqual([...FOLDERS, 'console', ...DOMAINS])
  })

  it('keeps the database drivers in central/storage/db', () => {
    const knowsDialect = (file) => /from '(pg|better-sqlite3)'/.test(readFileSync(join(ROOT, file), 'utf8'))
    const folders = FOLDERS.flatMap(sourcesIn).filter(knowsDialect).map(dirname)
    expect([...new Set(folders)]).toEqual([
      join('central', 'storage', 'db'),
      join('central', 'storage', 'db', 'postgres'),
    ])
  })
})

it('looks for no file beside a module, since the build moves modules', () => {
  const looksBeside = (file) =>
    /new URL\([^\n]*import\.meta\.url|import\.meta\.(dirname|filename)/.test(
      readFileSync(join(ROOT, file), 'utf8'),
    )
  expect(FOLDERS.flatMap(sourcesIn).filter(looksBeside)).toEqual([])
})

describe('in a browser', () => {
  const bundle = (options) =>
    build({ bundle: true, platform: 'browser', format: 'esm', write: false, logLevel: 'silent', ...options })

  it.each(['client', 'client/light', 'verify'])('the %s export bundles without Node', async (name) => {
    const stdin = { contents: `export * from 'kontinuum-pulse/${name}'`, resolveDir: ROOT }
    const { outputFiles } = await bundle({ stdin })
    expect(outputFiles[0].text).toContain('pulse/record/v1')
  })

  it('light mode leaves out libp2p, sealing and the compiler', async () => {
    const stdin = { contents: "export * from 'kontinuum-pulse/client/light'", resolveDir: ROOT }
    const { metafile } = await bundle({ stdin, metafile: true })
    const inputs = Object.entries(Object.values(metafile.outputs)[0].inputs)
    const bundled = inputs.filter(([, { bytesInOutput }]) => bytesInOutput > 0).map(([path]) => path)
    expect(bundled.length).toBeGreaterThan(50)
    expect(
      bundled.filter((path) => /libp2p|hpke|cbor-x|yaml|handlebars|on-device|locales\/(?!en)/.test(path)),
    ).toEqual([])
  })

  it('the on-device export bundles without Node or libp2p', async () => {
    const stdin = { contents: "export * from 'kontinuum-pulse/client/on-device'", resolveDir: ROOT }
    const { outputFiles } = await bundle({ stdin })
    expect(outputFiles[0].text).toContain('discreteLaplace')
    expect(outputFiles[0].text).not.toContain('@libp2p')
  })

  it("the first five folders use none of Node's modules or globals", () => {
    const usesNode = (file) =>
      /'node:|\bBuffer[.,)]|\bprocess\.[a-z]/.test(readFileSync(join(ROOT, file), 'utf8'))
    const files = FOLDERS.slice(0, 5).flatMap(sourcesIn)
    expect(files.filter(usesNode)).toEqual([
      join('protocols', 'crypto', 'hpke-native.ts'),
      join('protocols', 'crypto', 'native.ts'),
      join('dht', 'transports', 'node.ts'),
      join('client', 'stores', 'level.ts'),
    ])
  })
})
