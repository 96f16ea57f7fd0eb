import { readdir, readFile, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

// Runs after tsc, whose output is where package.json's `imports` lead.

const absWorkingDir = fileURLToPath(new URL('.', import.meta.url))
const outdir = join(absWorkingDir, '../dist/console')

async function noticeOf(dir: string): Promise<string> {
  const read = (file: string): Promise<string> => readFile(join(absWorkingDir, dir, file), 'utf8')
  const { name, version, license } = JSON.parse(await read('package.json'))
  const files = (await readdir(join(absWorkingDir, dir), { recursive: name === 'echarts' })).filter((file) =>
    /^(licenses.)?(licen[cs]e|notice)(?!s$)/i.test(file),
  )
  return [`===== ${name} ${version} (${license})`, ...(await Promise.all(files.map(read)))].join('\n\n')
}

await rm(outdir, { recursive: true, force: true })
const { metafile } = await build({
  absWorkingDir,
  outdir,
  entryPoints: ['main.tsx', 'style.css', 'index.html', 'icon.svg'],
  loader: { '.html': 'copy', '.svg': 'copy' },
  bundle: true,
  splitting: true,
  format: 'esm',
  target: 'es2023',
  minify: true,
  metafile: true,
  logLevel: 'warning',
})

const bundled = Object.values(metafile.outputs).flatMap(({ inputs }) => Object.keys(inputs))
const packages = new Set(bundled.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []))
const notices = await Promise.all([...packages].sort().map(noticeOf))
await writeFile(
  join(outdir, 'licences.txt'),
  `The console includes this software.\n\n${notices.join('\n\n')}`,
)
