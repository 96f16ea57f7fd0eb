import { readdir, readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import type { Bundle } from '../contracts/bundle.ts'
import { compileBundle } from '../contracts/compile.ts'
import { aboutFile, ContractError } from '../contracts/diagnostics.ts'
import { fromUtf8 } from '../protocols/bytes.ts'
import { PulseError } from '../protocols/errors.ts'

const DOCUMENT = /\.(?:ya?ml|json)$/i

/** Hidden files, editors' locks and autosaves, and what archivers and package managers leave. */
const LITTER = /^(?:[.#~]|__MACOSX$|node_modules$|\$RECYCLE\.BIN$)/

export async function readText(file: string): Promise<string> {
  const bytes = await readFile(file)
  try {
    return fromUtf8(bytes)
  } catch {
    throw new ContractError([aboutFile(file, 'encoding', 'this file is not UTF-8; save it as UTF-8')])
  }
}

async function* documentsIn(dir: string): AsyncGenerator<string> {
  for (const name of await readdir(dir)) {
    if (LITTER.test(name)) continue
    const path = join(dir, name)
    // `stat` follows links, so that a linked rule is never left out in silence.
    if ((await stat(path)).isDirectory()) yield* documentsIn(path)
    else if (DOCUMENT.test(name)) yield path
  }
}

/** Compiles the documents in a folder and below it. Mistakes carry paths that open from where `dir` does. */
export async function readBundleFolder(dir: string): Promise<Bundle> {
  if (!(await stat(dir)).isDirectory()) {
    throw new PulseError('not_a_folder', `${dir} is a file; name the folder that holds the bundle`, 'usage')
  }
  const files = new Map<string, string>()
  for await (const path of documentsIn(dir)) files.set(path, await readText(path))
  return compileBundle(files)
}
