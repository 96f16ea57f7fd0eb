import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdir, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import Sqlite from 'better-sqlite3'
import split from 'split2'
import { programPath } from '../../cli/dev/supervisor.ts'
import { adminClient } from '../../cli/network/admin-client.ts'
import { LIST_ACTIONS } from '../../protocols/admin/actions.ts'
import { SEARCH_AUDIT } from '../../protocols/admin/audit.ts'
import { LIST_DECISIONS } from '../../protocols/admin/decisions.ts'
import { COUNT_EVENTS, GET_COUNTS_FROM } from '../../protocols/admin/events.ts'
import { GET_LEDGER, LIST_PEERS } from '../../protocols/admin/federation.ts'
import { LIST_ROTATIONS } from '../../protocols/admin/identity.ts'
import type { JsonOperation, RequestOf } from '../../protocols/admin/operation.ts'
import { GET_TIMELINE, LIST_ERASURES } from '../../protocols/admin/rights.ts'
import { LIST_SHADOW_CANDIDATES } from '../../protocols/admin/shadow.ts'
import { DAY, instant, MINUTE, pause, SECOND } from '../../protocols/time.ts'
import { customer, type Store } from './store.ts'

export interface Timed {
  name: string
  /** Runs before the clock starts. */
  prepare?(store: Store): Promise<unknown>
  run(store: Store): Promise<unknown>
}

interface Printed {
  lines: number
  // biome-ignore lint/suspicious/noExplicitAny: each command prints its own object
  last: any
}

/** Runs a built program, and throws unless it succeeds. */
async function execute(store: Store, [program, ...words]: string[]): Promise<Printed> {
  const env = { ...process.env, PULSE_NETWORK: store.federation.network, PULSE_PEER: store.central.multiaddr }
  const child = spawn(process.execPath, [programPath(program as string), ...words, '--json'], { env })
  const [errors, closed] = [text(child.stderr), once(child, 'close')]
  let [lines, last] = [0, 'null']
  child.stdout.pipe(split()).on('data', (line: string) => {
    lines++
    last = line
  })
  assert.equal((await closed)[0], 0, `${await errors}${last}`)
  return { lines, last: JSON.parse(last) }
}

const adminOf = ({ central }: Store) => adminClient({ dir: central.dir })

/** What a word in capitals stands for. */
const PLACEHOLDERS: Record<string, (store: Store) => Promise<string> | string> = {
  DECISION: async (store) => (await adminOf(store).call(LIST_DECISIONS)).decisions[0]?.decision_id ?? '',
  PERSON: () => customer(1),
  BUNDLE: ({ bundleDir }) => bundleDir,
  EXPORT: ({ dir }) => join(dir, 'scratch', 'audit.ndjson'),
  FILE: ({ dir }) => join(dir, 'scratch', `${performance.now()}.json`),
  TOMORROW: () => instant(Date.now() + DAY),
  OTHER_KEY: () => `ed25519:${'0'.repeat(64)}`,
  BACKUP: async ({ dir }) => join(dir, 'backups', (await readdir(join(dir, 'backups'))).sort().at(-1) ?? ''),
  ANCHOR_1: ({ federation }) => federation.keys.anchors[0] as string,
  ANCHOR_2: ({ federation }) => federation.keys.anchors[1] as string,
}

/** A command as it is typed. It runs on central, unless it has a `--dir` or asks the federation. */
function command(line: string, check?: (printed: Printed, store: Store) => boolean): Timed {
  let words: string[] = []
  return {
    name: line,
    async prepare(store) {
      const hasOwnTarget = /--dir|audit (verify|export|prove|check)|channel|registry/.test(line)
      words = await Promise.all(line.split(' ').map((word) => PLACEHOLDERS[word]?.(store) ?? word))
      if (!hasOwnTarget) words.push('--dir', store.central.dir)
    },
    async run(store) {
      const printed = await execute(store, words)
      assert(check?.(printed, store) ?? true, `wrong answer: ${JSON.stringify(printed)}`)
    },
  }
}

/** A request that only the console makes. */
function request<O extends JsonOperation>(operation: O, input = {} as RequestOf<O>): Timed {
  return {
    name: `console: ${operation.path} ${Object.values(input).join(' ')}`.trim(),
    run: (store) => adminOf(store).call(operation as JsonOperation, input as object),
  }
}

const aboutOneEach = (count: number, { people }: Store): boolean =>
  count > 0.9 * people && count < 1.3 * people
const listsAll = ({ lines }: Printed, store: Store): boolean => aboutOneEach(lines, store)
const listsNone = ({ lines }: Printed): boolean => lines === 0

/** A rule on everybody is put in force, and timed from the minute at which it is due. */
function schedule(): Timed {
  let dueAt = 0
  return {
    name: 'a schedule over everybody',
    async prepare(store) {
      dueAt = Math.ceil((Date.now() + 30 * SECOND) / MINUTE) * MINUTE
      const file = join(store.bundleDir, 'rules', 'everybody.yaml')
      const cron = `${new Date(dueAt).getUTCMinutes()} ${new Date(dueAt).getUTCHours()} * * *`
      const trigger = `on_schedule: { cron: "${cron}", cohort: lapsed }`
      const action = 'then: { propose_action: show_ui_banner, params: { banner_id: come_back } }'
      await writeFile(file, `rule:\n  id: everybody\n  ${trigger}\n  ${action}\n`)
      await store.publish().finally(() => rm(file))
      assert(Date.now() < dueAt, 'the rule came into force too late')
      await pause(dueAt - Date.now())
    },
    async run({ central }) {
      const sqlite = new Sqlite(join(central.dir, 'central.sqlite'), { readonly: true })
      const ended = sqlite.prepare('select 1 from schedule_runs where due_at = ? and after_subject is null')
      while (!ended.get(dueAt) && Date.now() < dueAt + 60 * MINUTE) await pause(100)
      const hasEnded = ended.get(dueAt)
      sqlite.close()
      assert(hasEnded, 'the run took over an hour')
    },
  }
}

const rotation: Timed = {
  name: 'a rotation of the salt',
  async run(store) {
    const [first, second] = store.federation.keys.signers as [string, string]
    const pulse = (...words: string[]) =>
      execute(store, ['pulse', 'identity', ...words, '--dir', store.central.dir])
    const { last } = await pulse('rotate', '--reason', 'benchmark', '--key', first)
    await pulse('approve', last.rotation_id, '--key', second)
    const sqlite = new Sqlite(join(store.central.dir, 'central.sqlite'), { readonly: true })
    const running = sqlite.prepare('select 1 from salt_rotations where completed_at is null')
    for (const deadline = Date.now() + 60 * MINUTE; running.get() && Date.now() < deadline; ) await pause(100)
    sqlite.close()
    const { generations } = await adminOf(store).call(LIST_ROTATIONS)
    assert((generations.at(-1)?.people ?? 0) >= store.people - 10)
  },
}

let pseudonym = ''

/** All that reads or changes central's databases. What changes much comes last. */
export const EVERYTHING: Timed[] = [
  { name: 'nothing, for 70 s', run: () => pause(70 * SECOND) },
  command('pulse-node status'),
  command('pulse-node doctor'),
  command('pulse channel show pulse/main'),
  command('pulse fleet list'),
  command('pulse token list'),
  command('pulse rejections'),
  command('pulse rule stats'),
  command('pulse rule why --identity PERSON'),
  command('pulse rule simulate BUNDLE'),
  command('pulse decision list', listsAll),
  command('pulse decision list --rule R0002', listsNone),
  command('pulse decision list --dry-run pulse/beta', listsNone),
  command('pulse decision show DECISION'),
  command('pulse explain DECISION'),
  command('pulse decision replay --all', ({ last }, store) => aboutOneEach(last.identical, store)),
  command('pulse action list --state pending', listsAll),
  command('pulse action list --state dead', listsNone),
  command('pulse action list --rule R0002', listsNone),
  command('pulse action show DECISION'),
  command('pulse action markers'),
  command('pulse audit seal'),
  command('pulse audit recheck', ({ last }, store) => aboutOneEach(last.records, store)),
  command('pulse audit verify'),
  command('pulse audit verify --deep', ({ last }, store) => aboutOneEach(last.records, store)),
  command('pulse audit prove DECISION --out FILE'),
  command('pulse audit export --out EXPORT'),
  command('pulse audit check EXPORT'),
  command('pulse audit bodies --out FILE'),
  command('pulse audit bodies --from TOMORROW --out FILE'),
  command('pulse identity generations'),
  command('pulse identity log --denied', listsNone),
  command('pulse identity log --since TOMORROW', listsNone),
  command('pulse device list PERSON'),
  command('pulse device revoke-enrolled OTHER_KEY --yes', ({ last }) => last.revoked === 0),
  command('pulse metric list'),
  command('pulse cohort list'),
  command('pulse insight funnel app.installed shop.order_placed'),
  command('pulse insight retention shop.order_placed'),
  command('pulse insight attribution utm_source shop.order_placed'),
  command('pulse experiment list'),
  command('pulse experiment report basket_gift'),
  command('pulse model train churn_prob_14d'),
  command('pulse model list'),
  command('pulse shadow run'),
  command('pulse shadow runs'),
  command('pulse shadow report'),
  command('pulse subject consent PERSON'),
  command('pulse subject export PERSON --out FILE'),
  command('pulse subject withdraw customer-2 --all --yes'),
  command('pulse subject erase customer-3 --yes'),
  request(GET_LEDGER),
  request(LIST_PEERS),
  request(COUNT_EVENTS),
  request(GET_COUNTS_FROM),
  request(LIST_ERASURES),
  request(LIST_SHADOW_CANDIDATES),
  request(LIST_ACTIONS, { state: 'awaiting_approval' }),
  request(LIST_ACTIONS, { state: 'pending' }),
  request(SEARCH_AUDIT),
  request(SEARCH_AUDIT, { text: 'nowhere' }),
  {
    name: `console: ${GET_TIMELINE.path}`,
    async prepare(store) {
      pseudonym = (await adminOf(store).call(LIST_DECISIONS)).decisions[0]?.subject_id ?? ''
    },
    run: (store) => adminOf(store).call(GET_TIMELINE, { subject: pseudonym }),
  },
  command('pulse-node backup'),
  command('pulse-node restore BACKUP --dir FILE --key ANCHOR_1 --key ANCHOR_2'),
  schedule(),
  rotation,
]
