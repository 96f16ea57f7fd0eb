import { execFileSync } from 'node:child_process'
import { existsSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { packageFile } from '../../daemon/package.ts'
import { writeClientPackage } from '../../scripts/client-package.ts'
import { dependenciesOf, staticImportsOf } from '../../scripts/imports.ts'

const read = (...path) => readFileSync(packageFile(...path), 'utf8')
const manifest = JSON.parse(read('package.json'))

it('depends on exactly the libraries that the programs and the exports import, and on the hoisted ones', () => {
  expect(Object.keys(manifest.dependencies).sort(), 'all others belong in devDependencies').toEqual(
    dependenciesOf(packageFile('dist/cli'), packageFile('dist/lib')),
  )
})

it('builds every file that package.json names', () => {
  const named = JSON.stringify([manifest.bin, manifest.exports, manifest.imports]).match(/dist\/[^"]+/g)
  expect(named.filter((file) => !existsSync(packageFile(file)))).toEqual([])
})

// This also fails if libraries are bundled into the programs, since those are then not imported.
it.each(Object.entries(manifest.bin))('%s loads no library but the parser to answer --help', (_, program) => {
  const files = new Set([packageFile(program)])
  const libraries = new Set()
  for (const file of files)
    for (const name of staticImportsOf(file)) {
      if (name.startsWith('.')) files.add(join(dirname(file), name))
      else if (!isBuiltin(name)) libraries.add(name)
    }
  expect([...libraries].sort()).toEqual(['@ungap/with-resolvers', 'commander'])
})

it('ships the licences of the libraries in the browser bundles', () => {
  expect(read('dist/console/licenses.txt')).toMatch(/^react \d.*, MIT, .*\n(.+\n)*\nMIT License/m)
  expect(read('dist/browser/licenses.txt')).toMatch(/^libp2p \d/m)
})

it('gives a page all of light mode in one file of at most 60 KB gzipped', () => {
  const code = read('dist/browser/light.js')
  expect(code, 'it loads nothing else').not.toMatch(/\bimport\s*[("'`{*]|\bfrom\s*["']\./)
  expect(gzipSync(code).length).toBeLessThanOrEqual(60_000)
})

describe("the SDK's package", () => {
  const folder = mkdtempSync(join(tmpdir(), 'pulse-client-'))
  const sdkFile = (...path) => join(folder, ...path)
  beforeAll(() => writeClientPackage(folder))
  afterAll(() => rmSync(folder, { recursive: true }))

  it("has every export, and none of the servers' libraries", () => {
    const { exports, dependencies } = JSON.parse(readFileSync(sdkFile('package.json'), 'utf8'))
    expect(Object.keys(exports)).toEqual([
      '.',
      './light',
      './on-device',
      './keys',
      './verify',
      './package.json',
    ])
    expect(Object.values(exports).filter((file) => !existsSync(sdkFile(file)))).toEqual([])
    expect(dependencies.libp2p).toBe(manifest.dependencies.libp2p)
    const ofServers = ['better-sqlite3', 'z3-solver', 'pg', 'kysely', 'fastify', 'pino', 'commander']
    expect(ofServers.filter((name) => name in dependencies)).toEqual([])
  })

  it('holds working copies of the parts of libraries that it inlines, with their licences', () => {
    symlinkSync(packageFile('node_modules'), sdkFile('node_modules'))
    const script = `
      import { CipherSuite } from 'hpke'
      import * as native from '#hpke'
      import * as portable from './dist/lib/protocols/crypto/hpke-portable.js'
      import { parseText } from './dist/lib/contracts/templates/syntax.js'
      const [node, browser] = [native, portable].map((hpke) =>
        new CipherSuite(hpke.KEM_DHKEM_X25519_HKDF_SHA256, hpke.KDF_HKDF_SHA256, hpke.AEAD_AES_128_GCM))
      const keys = await node.GenerateKeyPair()
      const publicKey = await browser.DeserializePublicKey(await node.SerializePublicKey(keys.publicKey))
      const { encapsulatedSecret, ciphertext } = await browser.Seal(publicKey, Buffer.from('opened'))
      const opened = Buffer.from(await node.Open(keys, encapsulatedSecret, ciphertext))
      console.log(String(opened), parseText({ value: '{{params.name}}' }).program.body[0].path.original)`
    const args = ['--no-warnings', '--input-type=module', '--eval', script]
    expect(execFileSync(process.execPath, args, { cwd: folder, encoding: 'utf8' })).toBe(
      'opened params.name\n',
    )
    const licences = readFileSync(sdkFile('dist/lib/licenses.txt'), 'utf8')
    expect(licences).toMatch(/^handlebars \d/m)
    expect(licences).toMatch(/^@panva\/hpke-noble \d/m)
  })
})
