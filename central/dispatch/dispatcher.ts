import { Target } from '../../contracts/actions.ts'
import type { Problem } from '../../daemon/role.ts'
import { Job, type Pass } from '../../dht/job.ts'
import { messageOf } from '../../protocols/errors.ts'
import { SECOND } from '../../protocols/time.ts'
import { PAGE_ROWS } from '../db/database.ts'
import { changeActions, firstIn } from './changes.ts'
import type { Targets } from './config.ts'
import { Courier, type CourierInit } from './courier.ts'
import { webhookAdapter } from './webhook.ts'

export interface DispatcherInit extends CourierInit {
  dir: string
  targets: Targets
}

/** Empties the outbox. Each target has a job of its own, so a slow one holds up no other. */
export class Dispatcher {
  readonly #couriers: Courier[]
  readonly #jobs: Job[]
  readonly #failures = new Map<string, string>()
  #waiting: Problem[] = []

  constructor(private readonly init: DispatcherInit) {
    this.#couriers = Object.entries(init.targets).map(
      ([target, config]) => new Courier(init, target, config, webhookAdapter(config, init.dir)),
    )
    this.#jobs = [
      ...this.#couriers.map((courier) => this.#job(`send to ${courier.target}`, () => courier.round())),
      this.#job('look after the outbox', () => this.#survey()),
    ]
  }

  get problems(): Problem[] {
    return Array.from(this.#failures, ([task, error]) => ({
      code: 'dispatch_failing',
      message: `cannot ${task}: ${error}`,
    }))
  }

  get warnings(): Problem[] {
    const failing = this.#couriers
      .filter(({ trouble }) => trouble)
      .map(({ target, trouble }) => ({
        code: 'target_failing',
        message: `the last attempt to reach ${target} failed with ${trouble}`,
      }))
    return [...failing, ...this.#waiting]
  }

  start(): void {
    for (const job of this.#jobs) job.wake()
  }

  async stop(): Promise<void> {
    await Promise.all(this.#jobs.map((job) => job.stop()))
  }

  #job(task: string, pass: Pass): Job {
    return new Job(
      async (signal) => {
        const rest = await pass(signal)
        this.#failures.delete(task)
        return rest
      },
      (thrown) => {
        const error = messageOf(thrown) || String(thrown)
        if (error !== this.#failures.get(task)) this.init.log.error({ error }, `cannot ${task}`)
        this.#failures.set(task, error)
      },
    )
  }

  /** Closes withdrawn actions, and notes what waits for a person. */
  async #survey(): Promise<number> {
    const { database, targets, mayAct, clock } = this.init
    const waiting: Problem[] = []
    await database.transaction(async (tx) => {
      const withdrawn: string[] = []
      for (const target of Target.options) {
        const has = async (state: string): Promise<boolean> =>
          (await firstIn(tx, state, target, 1)).length > 0
        if (!targets[target] && (await has('pending')))
          waiting.push({
            code: 'target_unconfigured',
            message: `actions for ${target} wait, because config.yaml has no central.targets.${target}`,
          })
        if (await has('dead'))
          waiting.push({
            code: 'dead_letters',
            message: `some actions for ${target} were not delivered; see \`pulse action list --state dead\``,
          })
        if (mayAct()) withdrawn.push(...(await firstIn(tx, 'withdrawn', target, PAGE_ROWS, clock())))
      }
      await changeActions(tx, withdrawn, clock(), (held, changes) =>
        changes.end(held, 'withdrawn', 'inputs_erased'),
      )
    })
    this.#waiting = waiting
    return SECOND
  }
}
