import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Metafile } from 'esbuild'

const PACKAGE_FOLDER = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/
const LEGAL_FILE = /licen[cs]e|^notice|^copying|^copyright/i
const NO_FILE = 'These come with no licence file. The text of each licence is at https://spdx.org/licenses/.'

function read(folder: string): { title: string; text: string } {
  const { name, version, license, author, repository } = JSON.parse(
    readFileSync(join(folder, 'package.json'), 'utf8'),
  )
  const text = readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isFile() && LEGAL_FILE.test(entry.name))
    .map((entry) => readFileSync(join(folder, entry.name), 'utf8').trim())
    .join('\n\n')
  if (!license && !text) throw new Error(`${name} names no licence, so it cannot be bundled`)
  const facts = [`${name} ${version}`, license, author?.name ?? author, repository?.url ?? repository]
  return { title: facts.filter(Boolean).join(', '), text: text || NO_FILE }
}

/** The files of which esbuild kept some code. */
export const bundledFilesOf = ({ outputs }: Metafile): string[] =>
  Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .flatMap(([path, { bytesInOutput }]) => (bytesInOutput > 0 ? path : []))

/** Every package of which some code is in the output: its version, author, source and licence. */
export function noticesFor(bundledFiles: string[]): string {
  const folders = bundledFiles.flatMap((path) => PACKAGE_FOLDER.exec(path)?.[0] ?? [])
  const titlesByText = new Map<string, Set<string>>()
  for (const { title, text } of [...new Set(folders)].sort().map(read))
    titlesByText.set(text, (titlesByText.get(text) ?? new Set<string>()).add(title))
  const notices = [...titlesByText].map(([text, titles]) => `${[...titles].join('\n')}\n\n${text}`)
  const heading = 'The files in this folder include code of these packages, each under its own licence.'
  return `${[heading, ...notices].join(`\n\n${'-'.repeat(80)}\n`)}\n`
}
