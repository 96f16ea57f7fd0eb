import type { Problem } from '../../../daemon/role.ts'
import { messageOf } from '../../../protocols/errors.ts'
import { Job, type JobRun } from '../../../protocols/runtime/job.ts'
import { SECOND } from '../../../protocols/time.ts'
import { PAGE_ROWS } from '../../storage/db/database.ts'
import { withdrawalReasonOf } from '../outbox.ts'
import { changeActions } from './changes.ts'
import { ClockStepRepair } from './clock-step-repair.ts'
import type { DeliveryWorker, DeliveryWorkerInit } from './delivery-worker.ts'
import { firstDueIn, isPulled, queuesIn, targetNameOf } from './queues.ts'

const REMEDIES: Record<string, string> = {
  no_unsubscribe_url:
    '; marketing mail waits until central.public_url is an https address that people can reach',
}

/** Delivers the outbox. Each target has its own job, so a slow target delays no other. */
export class Dispatcher {
  readonly #jobs: Job[]
  readonly #failures = new Map<string, string>()
  #waiting: Problem[] = []

  constructor(
    private readonly init: DeliveryWorkerInit,
    private readonly workers: DeliveryWorker[],
  ) {
    const repair = new ClockStepRepair(init)
    this.#jobs = [
      ...workers.map((worker) => this.#job(`send to ${worker.target}`, (stop) => worker.run(stop))),
      this.#job('inspect the outbox', () => this.#inspectOutbox()),
      this.#job('reschedule actions after a clock correction', () => repair.run()),
    ]
  }

  get problems(): Problem[] {
    return Array.from(this.#failures, ([task, error]) => ({
      code: 'dispatch_failing',
      message: `cannot ${task}: ${error}`,
    }))
  }

  get warnings(): Problem[] {
    const failing = this.workers
      .filter(({ failure: trouble }) => trouble)
      .map(({ target, failure: trouble }) => ({
        code: 'target_failing' as const,
        message: `the last attempt to reach ${target} failed with ${trouble}${REMEDIES[trouble as string] ?? ''}`,
      }))
    return [...failing, ...this.#waiting]
  }

  start(): void {
    for (const job of this.#jobs) job.wake()
  }

  async stop(): Promise<void> {
    await Promise.all(this.#jobs.map((job) => job.stop()))
  }

  #job(task: string, pass: JobRun): Job {
    return new Job(
      async (signal) => {
        const delay = await pass(signal)
        this.#failures.delete(task)
        return delay
      },
      (thrown) => {
        const error = messageOf(thrown) || String(thrown)
        if (error !== this.#failures.get(task)) this.init.log.error({ error }, `cannot ${task}`)
        this.#failures.set(task, error)
      },
    )
  }

  /** Closes withdrawn actions, and collects warnings about actions that need an operator. */
  async #inspectOutbox(): Promise<number> {
    const { database, targets, mayAct, clock } = this.init
    this.#waiting = await database.transaction(async (tx) => {
      const queues = mayAct() ? await queuesIn(tx, 'withdrawn') : []
      const ids = (await firstDueIn(tx, 'withdrawn', queues, PAGE_ROWS, clock())).map(
        (each) => each.decision_id,
      )
      await changeActions(tx, ids, clock(), (locked, changes) =>
        changes.end(locked, 'withdrawn', withdrawalReasonOf(locked.row)),
      )
      const unrouted = (await queuesIn(tx, 'pending')).filter(
        (queue) => !targetNameOf(targets, queue) && !isPulled(targets, queue),
      )
      const dead = new Set(
        (await queuesIn(tx, 'dead')).map((queue) => targetNameOf(targets, queue) ?? queue.target),
      )
      return [
        ...unrouted.map(({ target, action_type }) => ({
          code: 'target_unconfigured' as const,
          message: `${action_type} waits, because config.yaml has no central.targets.${target}, and no target that lists it`,
        })),
        ...Array.from(dead, (target) => ({
          code: 'dead_letters' as const,
          message: `some actions for ${target} were not delivered; see \`pulse action list --state dead\``,
        })),
      ]
    })
    return SECOND
  }
}
