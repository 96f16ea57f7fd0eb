// `npm run build`. Each part has a folder of its own in dist/, and none needs another.

import { execFile } from 'node:child_process'
import { rm } from 'node:fs/promises'
import { promisify } from 'node:util'
import { browserSdk } from './browser-sdk.ts'
import { compile } from './bundle.ts'
import { webConsole } from './console.ts'

/** The exports: plain modules and their types, for an app's own bundler. `npm run typecheck` checks them. */
const library = () =>
  promisify(execFile)(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.lib.json'])

/** Pulse's own modules are joined into few files, which Node loads faster. Libraries load from node_modules. */
const programs = () =>
  compile('node', 'dist/cli', {
    entryPoints: {
      pulse: 'cli/pulse.ts',
      'pulse-node': 'cli/pulse-node.ts',
      'sqlite-thread': 'central/storage/db/sqlite-worker.ts',
      'question-thread': 'central/question-thread.ts',
      'sqlite-checker': 'central/storage/db/sqlite-checker.ts',
      'solver-thread': 'central/analytics/llm/solver-worker.ts',
    },
    target: 'node20.19',
    packages: 'external',
    // What is imported lazily stays unloaded until then.
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
    sourcemap: true,
    sourcesContent: false,
  })

await rm('dist', { recursive: true, force: true })
await Promise.all([library(), programs(), browserSdk(), webConsole()])
