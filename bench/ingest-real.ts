import { randomUUID } from 'node:crypto'
import { DAY, instant } from '../protocols/time.ts'
import { INGEST, ROUND, sidesOver } from './ingest.ts'
import type { Row } from './measure.ts'
import { Shop } from './shop.ts'

const [PEOPLE, STORED, DAYS] = [200_000, 1_000_000, 80]
const LOAD_STEP = 50_000

/** Events with random ids about customers who are picked at random. */
function realEvents(shop: Shop, count: number, timeOf: (index: number) => number) {
  return shop.events(count).map((event, index) => ({
    ...event,
    identity: `customer-${Math.floor(Math.random() * shop.people)}`,
    event_id: randomUUID(),
    emitted_at: instant(timeOf(index)),
  }))
}

/** Both sides first take the same history. A new event then pushes its customer's older ones out of their windows. */
export const ingestReal: Row = {
  name: 'ingest-real',
  ...INGEST,
  atLeast: 0.4,
  warmsUp: false,
  async setup() {
    const shop = await Shop.open({ people: PEOPLE })
    const start = Date.now() - (DAYS + 1) * DAY
    let loaded = 0
    const next = () =>
      loaded < STORED
        ? realEvents(shop, LOAD_STEP, (index) => start + ((loaded + index) / STORED) * DAYS * DAY)
        : realEvents(shop, ROUND, Date.now)
    const sides = await sidesOver(shop, () => shop.batches(next()))
    for (; loaded < STORED; loaded += LOAD_STEP) {
      await sides.pulse()
      await sides.baseline()
    }
    shop.countFromHere()
    return sides
  },
}
