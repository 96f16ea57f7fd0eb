import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { afterThisFile } from './cleanup.ts'

/** A new folder holding `files` (path to content), removed when the test file ends. */
export function scratch(files = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'pulse-test-'))
  afterThisFile(() => rmSync(dir, { recursive: true, force: true }))
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true })
    writeFileSync(join(dir, path), content)
  }
  return dir
}
