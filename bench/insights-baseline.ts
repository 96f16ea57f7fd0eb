import Sqlite from 'better-sqlite3'
import { DAY, HOUR } from '../protocols/time.ts'

// Answers the same questions with SQL written for each, on a plain table. Its index covers every query that needs no
// field. Consent is a flag of each person, which is looked up once for them wherever the query allows.

const SCHEMA = `
  create table events (id text, person integer, type text, at integer, fields text);
  create table people (person integer primary key, consents integer);
  insert into people select key, 1 from central.subjects;
  create table exposures (person integer primary key, variant text, at integer);
  insert into events select event_id, subject, event_type, emitted_at, fields from central.events order by position;
  insert into exposures select subject, variant, exposed_at from central.experiment_exposures;
  create index events_by_type on events (type, person, at);
  analyze main;`

const consenting = (table: string): string =>
  `(select consents from people where people.person = ${table}.person)`

const SPANS = [HOUR, DAY, ':window']

/** Each cart is paired with the latest view before it, since that leaves the most time for an order. */
const FUNNEL = `
  with carts as materialized (
    select person, at, (select max(at) from events where type = 'shop.viewed' and person = cart.person
      and at >= :from and at < min(cart.at, :to)) as start
    from events as cart where type = 'shop.carted' and at >= :from),
  reached as (
    select max(exists (select 1 from events where type = 'shop.ordered' and person = carts.person
      and at > carts.at and at <= start + :within)) as ordered
    from carts where at <= start + :within group by person having ${consenting('carts')})
  select (select count(*) from people where consents and exists (select 1 from events where type = 'shop.viewed'
    and person = people.person and at >= :from and at < :to)),
    count(*), sum(ordered) from reached`

const RETENTION = `
  with firsts as (select person, (min(at) - :from) / :week as started from events
    where type = 'shop.viewed' group by person having ${consenting('events')})
  select started, (at - :from) / :week - started as later, count(distinct person)
  from firsts cross join events using (person) where type = 'shop.viewed' group by started, later`

/** SQLite takes the fields from the row that has the minimum. */
const ATTRIBUTION = `
  with firsts as (
    select person, min(at) as at, fields ->> 'country' as country from events where type = 'shop.viewed' group by person)
  select country, count(*), sum(exists (select 1 from events where type = 'shop.ordered' and person = firsts.person
    and at between firsts.at and firsts.at + :within))
  from firsts where at >= :from and at < :to and ${consenting('firsts')} group by country`

/** A report needs the second moments too, and the totals from before the exposure. */
const EXPERIMENT = `
  with outcomes as (
    select variant,
      coalesce(max(event.at > exposure.at), 0) as y1, count(event.at) filter (where event.at <= exposure.at) as x1,
      total(fields ->> 'amount_cents') filter (where event.at > exposure.at) as y2,
      total(fields ->> 'amount_cents') filter (where event.at <= exposure.at) as x2
    from exposures as exposure left join events as event on type = 'shop.ordered' and event.person = exposure.person
      and event.at > exposure.at - :window and event.at <= exposure.at + :window
    where exposure.at + :window <= :now and ${consenting('exposure')} group by exposure.person)
  select count(*), avg(y1), avg(y2), avg(x1), avg(x2), sum(y1 * y1), sum(x1 * x1), sum(x1 * y1),
    sum(y2 * y2), sum(x2 * x2), sum(x2 * y2)
  from outcomes group by variant order by variant`

/** A guardrail is measured after an hour, a day and the whole window, each for those whose time has passed. */
const GUARDRAIL = `
  with outcomes as (
    select variant, exposure.at as at, count(event.at) filter (where event.at <= exposure.at) as x,
      ${SPANS.map((span, at) => `count(event.at) filter (where event.at - exposure.at between 1 and ${span}) as y${at}`)}
    from exposures as exposure left join events as event on type = 'shop.returned' and event.person = exposure.person
      and event.at > exposure.at - :window and event.at <= exposure.at + :window
    where ${consenting('exposure')} group by exposure.person)
  select ${SPANS.flatMap((span, at) =>
    ['1', `y${at}`, 'x', `y${at} * y${at}`, 'x * x', `x * y${at}`].map(
      (sum) => `sum(${sum}) filter (where at + ${span} <= :now)`,
    ),
  )}
  from outcomes group by variant order by variant`

const METRICS = `
  select (select count(*) from events where type = 'shop.ordered' and ${consenting('events')}), count(distinct person),
    count(*) filter (where fields ->> 'plan' <> 'free'), sum(fields ->> 'amount_cents')
  from events where type = 'shop.ordered' and at > :edge and ${consenting('events')}`

const COHORTS = `
  with buyers as (
    select person, count(*) as orders, sum(fields ->> 'amount_cents') filter (where at > :edge) as spend
    from events where type = 'shop.ordered' group by person having ${consenting('events')})
  select count(*) filter (where spend >= 30000),
    count(*) filter (where (select fields ->> 'country' from events where type = 'shop.viewed' and person = buyers.person
      order by at limit 1) = 'DE'),
    count(*) filter (where orders >= 5)
  from buyers`

export function openPlainStore(file: string, centralFile: string) {
  const sqlite = new Sqlite(file)
  sqlite.pragma('cache_size = -65536')
  sqlite.prepare('attach ? as central').run(centralFile)
  sqlite.exec(SCHEMA).exec('detach central')
  // A number would be bound as a float.
  const rows = <Row = number[]>(query: string, values: Record<string, number>): Row[] =>
    sqlite
      .prepare(query)
      .raw()
      .all(Object.fromEntries(Object.entries(values).map(([name, value]) => [name, BigInt(value)]))) as Row[]
  return {
    funnel: (from: number, to: number, within: number) => rows(FUNNEL, { from, to, within })[0] as number[],
    retention: (from: number) => rows(RETENTION, { from, week: 7 * DAY }),
    attribution: (from: number, to: number, within: number) =>
      rows<[string, number, number]>(ATTRIBUTION, { from, to, within }),
    experiment: (now: number, window: number) => rows(EXPERIMENT, { now, window }),
    guardrail: (now: number, window: number) => rows(GUARDRAIL, { now, window }),
    metrics: (now: number) => rows(METRICS, { edge: now - 30 * DAY })[0],
    cohorts: (now: number) => rows(COHORTS, { edge: now - 30 * DAY })[0],
    close: (): void => void sqlite.close(),
  }
}

export type PlainStore = ReturnType<typeof openPlainStore>
