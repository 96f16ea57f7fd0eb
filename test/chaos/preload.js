// Loaded into each node ahead of its program, so that a run can move its clock and weigh it from outside.

import { getHeapCodeStatistics } from 'node:v8'

let offset = Number(process.env.CLOCK_OFFSET)

const { now } = Date
Date.now = () => now() + offset
globalThis.Date = new Proxy(Date, {
  construct: (Real, args, kind) => Reflect.construct(Real, args.length > 0 ? args : [Date.now()], kind),
})

function weigh() {
  globalThis.gc()
  const { heapUsed, external, rss } = process.memoryUsage()
  // V8 goes on compiling rarely used paths for much longer than a warm-up. `rss` still counts that.
  const { code_and_metadata_size, bytecode_and_metadata_size } = getHeapCodeStatistics()
  const heap = heapUsed + external - code_and_metadata_size - bytecode_and_metadata_size
  return { heap, rss, handles: process.getActiveResourcesInfo().length }
}

process.on('message', (message) => {
  if (message === 'weigh') process.send(weigh())
  else offset = message.offset
})
// Past the file size limit a write must only fail, as on a full disk.
process.on('SIGXFSZ', () => {})
// No node outlives its run.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'))
process.channel?.unref()
