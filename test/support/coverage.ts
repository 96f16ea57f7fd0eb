import { relative } from 'node:path'
import istanbul from 'istanbul-lib-coverage'
import picomatch from 'picomatch'
import { LAYERS } from './layers.ts'

/** Under `--coverage`, adds what ran in Chromium, prints each layer's figures, and fails the run if one is short. */
export default class LayerCoverage {
  onInit(vitest) {
    this.root = vitest.config.root
    vitest.provide('measuresCoverage', vitest.config.coverage.enabled)
  }

  onTestCaseResult(test) {
    this.inBrowser ??= istanbul.createCoverageMap()
    for (const files of test.meta().browserCoverage ?? []) this.inBrowser.merge(files)
  }

  onCoverage(map) {
    // Until here the console's files count as never loaded, and those that Chromium did not load stay so.
    map.filter((file) => !this.inBrowser.files().includes(file))
    map.merge(this.inBrowser)
    this.map = map
  }

  onFinishedReportCoverage() {
    const table = {}
    for (const { name, least, globs } of LAYERS) {
      const { lines, statements, branches } = this.#summaryOf(name, globs)
      table[name] = { least, lines: lines.pct, statements: statements.pct, branches: branches.pct }
      if (Math.min(lines.pct, statements.pct) < least)
        this.#fail(
          `${name} is under ${least}% of lines or statements; coverage/index.html shows what never ran`,
        )
    }
    console.table(table)
  }

  #summaryOf(name, globs) {
    const files = globs.flatMap((glob) => {
      const isIn = picomatch(glob)
      const found = this.map.files().filter((file) => isIn(relative(this.root, file)))
      if (found.length === 0) this.#fail(`${name} has no file at ${glob}; correct test/support/layers.ts`)
      return found
    })
    const summary = istanbul.createCoverageSummary()
    for (const file of new Set(files)) summary.merge(this.map.fileCoverageFor(file).toSummary())
    return summary
  }

  #fail(message) {
    console.error(`ERROR: ${message}`)
    process.exitCode = 1
  }
}
