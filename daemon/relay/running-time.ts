import * as z from 'zod'
import { encodeCbor } from '#primitives'
import { type Level, LevelTable } from '../../dht/storage/level.ts'
import { decodeCbor } from '../../protocols/cbor.ts'
import { parse } from '../../protocols/parse.ts'

const KEY = 'total'

/**
 * The total time for which a node has run, over all its starts. Setting the clock does not change it, and a
 * crash loses only the unsaved part.
 */
export class RunningTime {
  private constructor(
    private readonly table: LevelTable,
    private readonly offset: number,
  ) {}

  static async open(level: Level): Promise<RunningTime> {
    const table = new LevelTable(level, 'running-time')
    const saved = await table.get(KEY)
    const before = saved ? parse(z.number(), decodeCbor(saved), 'the running time') : 0
    return new RunningTime(table, before - performance.now())
  }

  now(): number {
    return Math.round(this.offset + performance.now())
  }

  save(): Promise<void> {
    return this.table.write([{ type: 'put', key: KEY, value: encodeCbor(this.now()) }])
  }
}
