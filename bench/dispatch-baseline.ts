import { once } from 'node:events'
import { type IncomingMessage, request } from 'node:http'
import Sqlite from 'better-sqlite3'
import { Webhook } from 'standardwebhooks'
import { SECOND } from '../protocols/time.ts'
import { times } from './timing.ts'

// The baseline of the `dispatch` row: a plain outbox. It is given the bodies to send, and answers when its
// table has none left. One durable commit marks a round as sent and counts the attempts of the next.

const [file, url, secret] = process.argv.slice(2) as [string, string, string]
/** A webhook's default concurrency, and Pulse's largest round. */
const [CONCURRENCY, ROUND] = [16, 128]

interface Action {
  id: string
  body: string
}

const sqlite = new Sqlite(file)
sqlite.pragma('journal_mode = WAL')
sqlite.pragma('synchronous = FULL')
sqlite.exec(`
  create table outbox (id text primary key, body text, attempts integer default 0, sent_at integer);
  create index waiting on outbox (sent_at) where sent_at is null`)
const insert = sqlite.prepare('insert into outbox (id, body) values (:id, :body)')
const mark = sqlite.prepare('update outbox set sent_at = ? where id = ?')
const claim = sqlite.prepare<[], Action>(
  `update outbox set attempts = attempts + 1 where sent_at is null returning id, body limit ${ROUND}`,
)
const nextRound = sqlite.transaction((sent: Action[]) => {
  for (const { id } of sent) mark.run(Date.now(), id)
  return claim.all()
})
const signer = new Webhook(secret)

async function post({ id, body }: Action): Promise<void> {
  const now = new Date()
  const headers = {
    'content-type': 'application/json',
    'webhook-id': id,
    'webhook-timestamp': Math.floor(now.getTime() / SECOND),
    'webhook-signature': signer.sign(id, now, body),
  }
  const sent = request(url, { method: 'POST', headers }).end(body)
  const [response] = (await once(sent, 'response')) as [IncomingMessage]
  await once(response.resume(), 'close')
  if (response.statusCode !== 204) throw new Error(`the webhook answered ${response.statusCode}`)
}

process.on('disconnect', () => process.exit())
process.on('message', async (actions: Action[]) => {
  sqlite.transaction(() => {
    for (const action of actions) insert.run(action)
  })()
  for (let round = nextRound([]); round.length > 0; round = nextRound(round)) {
    const waiting = round.values()
    await Promise.all(
      times(CONCURRENCY, async () => {
        for (const action of waiting) await post(action)
      }),
    )
  }
  process.send?.({})
})
process.send?.({})
