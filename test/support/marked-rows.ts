import { createHash } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'

const markerOf = (person) => `<${String(person).padStart(6, '0')}>`

/** How often each person's marker is in a database's file and log. */
export function markersIn(file) {
  const counts = new Map()
  for (const path of [file, `${file}-wal`].filter(existsSync))
    for (const [, person] of readFileSync(path, 'latin1').matchAll(/<(\d{6})>/g))
      counts.set(Number(person), (counts.get(Number(person)) ?? 0) + 1)
  return counts
}

/**
 * Works a SQLite database's b-trees hard, with rows whose every key and value carries a person's marker. The keys
 * are random, and rows grow, shrink, overflow and go, so that pages keep splitting and merging.
 */
export class MarkedRows {
  #state
  #people = []
  #enrolled

  constructor(sqlite, seed, committed = () => {}) {
    Object.assign(this, { sqlite, committed })
    this.#state = seed
    this.#enrolled = 1000 * seed
    sqlite.exec(`
      create table if not exists visits (id integer primary key, person integer, tag text, body text);
      create index if not exists visits_by_tag on visits (tag);
      create index if not exists visits_by_person on visits (person, tag);
      create table if not exists states (key text primary key, person integer, body text) without rowid`)
    committed()
  }

  #below(limit) {
    this.#state = (Math.imul(this.#state, 1_664_525) + 1_013_904_223) >>> 0
    return Math.floor((this.#state / 2 ** 32) * limit)
  }

  #commit(work) {
    this.sqlite.transaction(work).immediate()
    this.committed()
  }

  churn(commits) {
    const [visit, state, update, remove] = [
      'insert or replace into visits values (?, ?, ?, ?)',
      'insert or replace into states values (?, ?, ?)',
      'update visits set body = ? where id in (select id from visits where person = ? limit 2)',
      'delete from visits where id between ? and ?',
    ].map((sql) => this.sqlite.prepare(sql))
    while (this.#people.length < 300) this.#people.push(this.#enrolled++)
    for (let count = 0; count < commits; count++)
      this.#commit(() => {
        for (let change = 0; change < 100; change++) {
          const person = this.#people[this.#below(this.#people.length)]
          const marker = markerOf(person)
          const body = () => marker.padEnd(this.#below(this.#below(40) === 0 ? 9000 : 200), '.')
          visit.run(this.#below(1e9), person, this.#below(1e9) + marker, body())
          state.run(`${(person * 7919 + 31 * this.#below(5)) % 1000}${marker}`, person, body())
          if (change % 5 === 0) update.run(body(), person)
        }
        const from = this.#below(1e9)
        remove.run(from, from + 1e7)
      })
  }

  /** Deletes the rows of some people, and returns those people. */
  erase(count) {
    const people = this.#people.splice(0, count)
    this.#commit(() =>
      this.sqlite.exec(
        ['visits', 'states'].map((name) => `delete from ${name} where person in (${people});`).join(''),
      ),
    )
    return people
  }

  /** The people with more markers in the files than their rows and index entries account for. */
  withStaleCopies() {
    const each = 'select person, 4 as markers from visits union all select person, 2 from states'
    const held = new Map(
      this.sqlite.prepare(`select person, sum(markers) from (${each}) group by 1`).raw().all(),
    )
    return [...markersIn(this.sqlite.name)].flatMap(([person, count]) =>
      count > (held.get(person) ?? 0) ? person : [],
    )
  }

  digest() {
    const rows = ['visits', 'states'].map((name) => this.sqlite.prepare(`select * from ${name}`).raw().all())
    return createHash('sha256').update(JSON.stringify(rows)).digest('hex')
  }
}
