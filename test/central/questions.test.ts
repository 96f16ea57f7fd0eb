import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { erasures } from '../../central/events/retention/erasures.ts'
import { openDatabase } from '../../central/storage/db/open.ts'
import { createTables, migrate } from '../../central/storage/db/schema.ts'
import { SqliteConnection } from '../../central/storage/db/sqlite-connection.ts'
import { table } from '../../central/storage/db/table.ts'
import { question, streamedQuestion } from '../../central/storage/questions/question.ts'
import { Questions } from '../../central/storage/questions/questions.ts'
import { PulseError } from '../../protocols/errors.ts'
import { DATABASES } from '../support/postgres.ts'
import { answerInProcess } from '../support/questions.ts'
import { scratch } from '../support/scratch.ts'

const names = table('names', { name: 'text' }, ['name'])
const NAMES = ['a', 'b', 'c', 'd', 'e']

const namesIn = async (tx) =>
  (await tx.on(names).selectFrom('names').select('name').orderBy('name').execute()).map(({ name }) => name)

async function started(urls) {
  const location = { url: (await urls()).database, file: join(scratch(), 'central.sqlite') }
  const database = await openDatabase(location.url, location.file)
  await migrate(database, [{ name: 'test', migrations: [createTables(erasures, names)] }], 'the database')
  const add = (...all) =>
    database.transaction((tx) =>
      tx.insert(
        names,
        all.map((name) => ({ name })),
      ),
    )
  await add(...NAMES)
  /** `runs` counts the attempts, `busy` those under way, and `made` the pieces. They wait while `isHeld`. */
  const state = { runs: 0, busy: 0, made: 0, isHeld: false }
  const list = async ({ tx, progress }) => {
    await namesIn(tx)
    state.runs++
    state.busy++
    try {
      for (let turns = 0; state.isHeld && turns < 1e7; turns++, await setImmediate()) progress(0, 1)
      return await namesIn(tx)
    } finally {
      state.busy--
    }
  }
  const asked = {
    list: question('list', list),
    count: question('count', async (context) => (await list(context)).length, { isAggregate: true }),
    each: streamedQuestion('each', async function* ({ tx }, _, last = '') {
      for (const name of await namesIn(tx)) if (name > last && ++state.made) yield name
    }),
    write: question('write', ({ tx }) => tx.insert(names, [{ name: 'z' }])),
    refuse: question('refuse', () =>
      Promise.reject(new PulseError('unknown_name', 'no such thing', 'usage')),
    ),
  }
  const startThread = () => answerInProcess(Object.values(asked))
  const questions = new Questions({ database, location, log: console, startThread })
  onTestFinished(() => questions.stop().then(() => database.close()))
  /** As another replica of central would, this tells `questions` nothing. */
  const erase = (name) =>
    database.transaction(async (tx) => {
      await tx.remove(names, ['name'], [[name]])
      const erasure = { erasure_id: name, requested_at: 0, actor: 'test', pending: null, completed_at: 0 }
      await tx.insert(erasures, [erasure])
    })
  const untilRun = (count) => expect.poll(() => state.runs, { interval: 2 }).toBe(count)
  return { database, questions, asked, state, add, erase, untilRun }
}

describe.for(DATABASES)('a question on $name', ({ isMissing, urls }) => {
  it.skipIf(isMissing)('sees one moment, changes nothing, and shows nobody who has been erased', async () => {
    const { questions, asked, state, add, erase, untilRun } = await started(urls)
    await expect(questions.ask(asked.write, {})).rejects.toThrow('cannot write')
    await expect(questions.ask(asked.refuse, {})).rejects.toMatchObject({
      code: 'unknown_name',
      answer: 'usage',
    })

    state.isHeld = true
    const before = questions.ask(asked.list, {})
    await untilRun(1)
    await add('f')
    state.isHeld = false
    expect(await before).toEqual(NAMES)

    state.isHeld = true
    const after = questions.ask(asked.list, {})
    await untilRun(2)
    await erase('a')
    state.isHeld = false
    expect(await after).toEqual(['b', 'c', 'd', 'e', 'f'])

    const taken = []
    for await (const name of questions.stream(asked.each, {})) {
      taken.push(name)
      if (name !== 'b') continue
      // The thread has made the next piece by now, and no more than that.
      await expect.poll(() => state.made, { interval: 2 }).toBe(2)
      await erase('c')
      expect(state.made).toBe(2)
    }
    expect(taken).toEqual(['b', 'd', 'e', 'f'])
  })

  it.skipIf(isMissing)(
    'makes way for a purge, and ends when its caller leaves or central stops',
    async () => {
      const { database, questions, asked, state, untilRun } = await started(urls)
      state.isHeld = true
      const [leaving, seen] = [new AbortController(), []]
      const left = questions.ask(
        asked.list,
        {},
        { signal: leaving.signal, onProgress: (each) => seen.push(each) },
      )
      await untilRun(1)
      await questions.interrupt(async () => {
        await database.purge()
        expect(state).toMatchObject({ runs: 1, busy: 0 })
      })
      await untilRun(2)
      leaving.abort(new Error('gone'))
      await expect(left).rejects.toThrow('gone')
      expect([state.busy, seen[0]]).toEqual([0, { done: 0, total: 1 }])

      // There are more of these than threads, so some are still waiting for one.
      const stopped = Promise.allSettled(NAMES.map(() => questions.ask(asked.list, {})))
      await untilRun(5)
      await questions.stop()
      expect((await stopped).map(({ reason }) => reason.code)).toEqual(NAMES.map(() => 'stopping'))
      expect(state).toMatchObject({ runs: 5, busy: 0 })
    },
  )
})

it.for(DATABASES)(
  'on $name, a purge waits for an aggregate that has been restarted six times, and other questions do not',
  async ({ isMissing, urls }, { skip }) => {
    skip(isMissing)
    const { questions, asked, state, erase, untilRun } = await started(urls)
    state.isHeld = true
    const counting = questions.ask(asked.count, {})
    for (let run = 1; run <= 6; run++) {
      await untilRun(run)
      await questions.interrupt(async () => {})
    }
    await untilRun(7)
    await erase('a')
    const purged = questions.purge().then(() => state.isHeld)
    expect(await questions.ask(asked.each, {})).toBe('b')
    state.isHeld = false
    expect([await counting, await purged, state.runs]).toEqual([5, false, 7])
  },
)

it('questions are answered while a purge waits for the check of a large file', async () => {
  const check = { isRunning: true }
  const isChecking = vi.spyOn(SqliteConnection.prototype, 'isCheckingFiles')
  isChecking.mockImplementation(() => check.isRunning)
  onTestFinished(() => isChecking.mockRestore())
  const { questions, asked } = await started(DATABASES[0].urls)
  const purged = questions.purge()
  await expect.poll(() => isChecking.mock.calls.length, { interval: 2 }).toBeGreaterThan(0)
  expect(await questions.ask(asked.list, {})).toEqual(NAMES)
  check.isRunning = false
  await purged
})
