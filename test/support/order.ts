import { BaseSequencer } from 'vitest/node'

/** The folders whose files take longest, slowest first. libp2p's suites in `dht` mostly wait. */
const SLOW = ['e2e', 'dht', 'federation', 'cli', 'central']

/** Starts the slow files first, so that the run does not end with one core waiting for the last of them. */
export class SlowFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => [...SLOW, ''].findIndex((name) => moduleId.includes(`/test/${name}`))
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b))
  }
}
