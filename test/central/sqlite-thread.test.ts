import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it, onTestFinished } from 'vitest'
import { createTables } from '../../central/storage/db/schema.ts'
import { openSqliteOnThread } from '../../central/storage/db/sqlite-thread.ts'
import { table } from '../../central/storage/db/table.ts'
import { scratch } from '../support/scratch.ts'

const notes = table('notes', { id: 'integer', text: 'text', data: 'bytes?' }, ['id'])
const note = (id) => ({ id, text: 'the "same" text', data: id === 1 ? Uint8Array.of(7) : null })
const all = (tx) => tx.find(notes, [['id', '>']], [[0]])

it('SQLite on a thread commits all of a transaction or nothing, and lookups see only commits', async () => {
  const database = await openSqliteOnThread(join(scratch(), 'notes.sqlite'))
  onTestFinished(() => database.close())
  await database.transaction((tx) => createTables(notes)(tx, database))
  const rows = Array.from({ length: 60 }, (_, index) => note(index + 1))
  await database.transaction(async (tx) => {
    await tx.insert(notes, rows)
    expect(await all(tx)).toEqual(rows)
    expect(await database.lookUp(all)).toEqual([])
  })

  const clash = database.transaction(async (tx) => {
    for (const id of [61, 1, 62]) await tx.insert(notes, [note(id)])
  })
  await expect(clash).rejects.toMatchObject({ code: 'SQLITE_CONSTRAINT_PRIMARYKEY' })
  const [, found] = await Promise.all([database.purge(), database.lookUp(all)])
  expect(found).toHaveLength(60)
  expect(await database.transaction(all)).toEqual(rows)
})

it('SQLite on a thread says that a file is damaged', async () => {
  const file = join(scratch(), 'notes.sqlite')
  writeFileSync(file, 'this is no database'.repeat(100))
  await expect(openSqliteOnThread(file)).rejects.toMatchObject({
    code: 'database_damaged',
    answer: 'unknown',
  })
})
