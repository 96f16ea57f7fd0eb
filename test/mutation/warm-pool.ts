import { EventEmitter } from 'node:events'
import { ThreadsPoolWorker } from 'vitest/node'

// Vitest starts a thread for each run, and loading the libraries, or Z3, takes far longer than a mutant's tests.

let thread

/** A run's turn on the one thread. The `stale` modules are evaluated afresh, so no mutant's state outlives it. */
class Turn extends EventEmitter {
  name = 'warm'
  #config
  #isFirst = !thread
  #relays = ['message', 'error', 'exit'].map((event) => [event, (value) => this.emit(event, value)])

  constructor(
    private readonly options,
    private readonly stale,
  ) {
    super()
  }

  async start() {
    if (this.#isFirst) {
      thread = new ThreadsPoolWorker(this.options)
      await thread.start()
    }
    for (const [event, relay] of this.#relays) thread.on(event, relay)
  }

  async stop() {
    for (const [event, relay] of this.#relays) thread.off(event, relay)
  }

  send(message) {
    const answer = (type) =>
      queueMicrotask(() => this.emit('message', { type, __vitest_worker_response__: true }))
    if (message.type === 'start') this.#config = message.context.config
    if (message.type === 'start' && !this.#isFirst) return answer('started')
    if (message.type === 'stop') return answer('stopped')
    if (message.type !== 'run') return thread.send(message)
    // The config names the tests to run, and the thread has only seen the first turn's.
    const context = { ...message.context, config: this.#config, invalidates: this.stale.splice(0) }
    thread.send({ ...message, context })
  }

  deserialize(data) {
    return data
  }
}

/** The files of the mutated modules, and of all that import them. */
function staleFiles({ vite }) {
  const all = [...vite.environments.ssr.moduleGraph.idToModuleMap.values()]
  const stale = new Set(all.filter(({ transformResult }) => transformResult?.code.includes('__stryker__')))
  for (const { importers } of stale) for (const importer of importers) stale.add(importer)
  return Array.from(stale, ({ file }) => file)
}

/** A plugin, since Stryker overrules the `pool` option. */
export const warmPool = {
  name: 'warm-pool',
  configureVitest({ project }) {
    const createPoolWorker = (options) => new Turn(options, staleFiles(project))
    Object.assign(project.config, { pool: 'warm', poolRunner: { name: 'warm', createPoolWorker } })
  },
}
