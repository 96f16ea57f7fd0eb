// `npm run bench:commands` times every command and console request that depends on what central stores.

import '../../cli/program/polyfills.ts'
import { randomUUID } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { mkdir, mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { pause } from '../../protocols/time.ts'
import { rounded } from '../measure.ts'
import { timed } from '../timing.ts'
import { EVERYTHING, type Timed } from './list.ts'
import { customer, INGESTED, Store } from './store.ts'

const PROBE_PAUSE = 100

interface Timing {
  name: string
  people: number
  ms: number
  /** What central's process used meanwhile, on all of its threads. */
  central_cpu_ms: number
  /** The longest that an event waited for its receipt meanwhile. */
  longest_ingest_ms?: number
}

/** Linux counts in ticks of 10 ms. */
function cpuMilliseconds(pid: number): number {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1]?.split(' ').slice(11) ?? []
  return 10 * (Number(user) + Number(system))
}

async function time(store: Store, { name, prepare, run }: Timed): Promise<Timing> {
  await prepare?.(store)
  let [isOver, longest] = [false, 0]
  const probe = async (): Promise<void> => {
    const event = { identity: customer(0), event_type: 'app.preferences_changed', fields: { locale: 'en' } }
    for (; !isOver; await pause(PROBE_PAUSE))
      longest = Math.max(longest, await timed(() => store.send([{ ...event, event_id: randomUUID() }])))
  }
  const before = cpuMilliseconds(store.central.pid)
  const running = timed(() => run(store)).finally(() => {
    isOver = true
  })
  const [ms] = await Promise.all([running, probe()])
  const central_cpu_ms = cpuMilliseconds(store.central.pid) - before
  return { name, people: store.people, ms: rounded(ms), central_cpu_ms, longest_ingest_ms: rounded(longest) }
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { only: { type: 'string', default: '' }, keep: { type: 'string' }, json: { type: 'boolean' } },
})
const sizes = positionals.length > 0 ? positionals.map(Number) : [INGESTED, 100 * INGESTED]
if (!sizes.every((people) => people >= INGESTED && people <= 1000 * INGESTED && people % INGESTED === 0)) {
  console.error(`give numbers of people that are multiples of ${INGESTED}, up to ${1000 * INGESTED}`)
  process.exit(2)
}

function show(timing: Timing): void {
  const { name, people, ms, central_cpu_ms, longest_ingest_ms } = timing
  const figures = [people, ms, central_cpu_ms, longest_ingest_ms].map(
    (each) => each?.toLocaleString('en') ?? '',
  )
  console.log(values.json ? JSON.stringify(timing) : `| ${[name, ...figures].join(' | ')} |`)
}

async function timeEverything(people: number): Promise<void> {
  const dir = values.keep ? resolve(values.keep, `${people}`) : await mkdtemp(join(tmpdir(), 'pulse-bench-'))
  const store = await Store.in(dir, people)
  try {
    await mkdir(join(dir, 'scratch'), { recursive: true })
    const ms = rounded(await timed(() => store.start()))
    show({
      name: 'starting central, then an edge',
      people,
      ms,
      central_cpu_ms: cpuMilliseconds(store.central.pid),
    })
    await store.publish()
    for (const each of EVERYTHING.filter(({ name }) => name.match(values.only)))
      await time(store, each).then(show, (error: unknown) => {
        console.error(`${each.name} failed:`, error)
        process.exitCode = 1
      })
  } finally {
    await store.stop()
    for (const made of values.keep ? ['scratch', 'backups'] : [''])
      await rm(join(dir, made), { recursive: true, force: true })
  }
}

if (!values.json)
  console.log(`| what | people | ms | central's CPU, ms | longest ingest, ms |\n${'| --- '.repeat(5)}|`)
for (const people of sizes) await timeEverything(people)
process.exit()
