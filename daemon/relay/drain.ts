import { type Level, LevelTable } from '../../dht/storage/level.ts'
import { SET_DRAINING } from '../../protocols/admin/node.ts'
import { PulseError } from '../../protocols/errors.ts'
import { serve } from '../admin/serve.ts'
import type { Api } from '../http/server.ts'
import type { Gateway, Problem, Role } from '../role.ts'

const KEY = 'draining'

/**
 * While an edge drains, it accepts no new batches and keeps relaying those that it has. The mode survives a
 * restart.
 */
export class DrainMode {
  private constructor(
    private readonly table: LevelTable,
    public isOn: boolean,
  ) {}

  static async open(level: Level): Promise<DrainMode> {
    const table = new LevelTable(level, 'meta')
    return new DrainMode(table, (await table.get(KEY)) !== undefined)
  }

  get problem(): Problem | undefined {
    const message = 'this edge takes no batches; `pulse-node drain --cancel` puts it back in service'
    return this.isOn ? { code: 'draining', message } : undefined
  }

  routes(admin: Api, { queueWritten }: Pick<Role, 'queueWritten'>, gateway?: Gateway): void {
    serve(admin, SET_DRAINING, async ({ body: { draining } }) => {
      if (!queueWritten)
        throw new PulseError('not_an_edge', 'central keeps no queue on its disk; simply stop it', 'usage')
      await this.table.write([
        draining ? { type: 'put', key: KEY, value: Uint8Array.of(1) } : { type: 'del', key: KEY },
      ])
      this.isOn = draining
      // A batch that is still being written is not counted in the queue's depth yet.
      await Promise.all([queueWritten(), gateway?.queueWritten()])
      return { draining }
    })
  }
}
