import assert from 'node:assert/strict'
import { mkdir, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { DAY, pause } from '../protocols/time.ts'
import { EXPERIMENT, insightBundleFiles } from './insight-bundle.ts'
import { exposeEveryone } from './insights.ts'
import { PEOPLE } from './shop.ts'
import { LARGE, LARGE_HISTORY, type Operation, pulse } from './upkeep.ts'

/** An operation that is one command. `holds` checks the last line of its answer. */
function asking(
  name: string,
  line: string,
  holds: (answer: Awaited<ReturnType<typeof pulse>>) => boolean,
): Operation {
  return { name, run: async (shop) => assert(holds(await pulse(shop, ...line.split(' ')))) }
}

/** The questions that run beside ingest. Each reads the large person's events too. */
export const QUESTIONS: Operation[] = [
  asking('a funnel', 'insight funnel shop.viewed shop.ordered', ({ steps }) => steps[1].people > PEOPLE / 4),
  asking('a retention chart', 'insight retention shop.viewed', ({ rows }) => rows.length > 0),
  asking('attribution', 'insight attribution first_country shop.ordered', ({ rows }) => rows.length > 0),
  {
    ...asking(
      "an experiment's report",
      `experiment report ${EXPERIMENT}`,
      ({ exposed }) => exposed[0].people > PEOPLE / 4,
    ),
    async prepare(shop) {
      exposeEveryone(shop, Date.now() - 24 * DAY, 14)
      // Central answers again once it has checked the changed file.
      await pause(5000)
      await shop.send(shop.events(1))
    },
  },
  asking('listing the metrics', 'metric list', ({ value }) => value > 0),
  asking('listing the cohorts', 'cohort list', ({ members }) => members > 0),
  asking(
    'explaining the rules for a large person',
    `rule why --identity ${LARGE}`,
    ({ trigger }) => trigger !== null,
  ),
  {
    name: 'simulating a draft',
    async prepare(shop) {
      for (const [name, text] of insightBundleFiles()) {
        const file = join(shop.dir, 'draft', name)
        await mkdir(dirname(file), { recursive: true })
        if (!name.includes('R0200')) await writeFile(file, text)
      }
    },
    run: async (shop) =>
      assert((await pulse(shop, 'rule', 'simulate', join(shop.dir, 'draft'))).events > LARGE_HISTORY),
  },
]
