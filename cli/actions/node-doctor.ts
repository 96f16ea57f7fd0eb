import type { Status } from '../../daemon/status.ts'
import { PulseError } from '../../protocols/errors.ts'
import { callAdmin } from '../admin-client.ts'
import { wrongUsage } from '../arguments.ts'
import { readText } from '../bundle-folder.ts'
import type { Finding } from '../doctor/finding.ts'
import { checkDisk, checkFolder } from '../doctor/machine.ts'
import { checkRunning, checkStopped } from '../doctor/network.ts'
import { type Config, parseConfig, withEnvironment } from '../node-config.ts'
import { NodeFolder } from '../node-folder.ts'
import type { Action } from '../program.ts'

async function* examine(folder: NodeFolder): AsyncGenerator<Finding> {
  const { dir } = folder
  let config: Config
  try {
    config = withEnvironment(parseConfig(folder.config, await readText(folder.config)))
  } catch (error) {
    if (!(error instanceof PulseError)) throw error
    return yield {
      check: 'config',
      status: 'failed',
      message: error.message,
      advice: 'mend that, and run this again',
    }
  }
  yield* checkFolder(folder, config)
  yield checkDisk(folder, config)
  if (config.profile === 'central')
    yield* (await import('../doctor/databases.ts')).checkDatabases(dir, config.central)

  const status = await callAdmin<Status>({ dir }, '/api/status').catch((error: PulseError) => error)
  if (!(status instanceof Error)) return yield* checkRunning(status, config)
  yield {
    check: 'health',
    status: status.code === 'not_running' ? 'warning' : 'failed',
    message: status.message,
  }
  if (config.network) yield* await checkStopped(config)
}

export const doctor: Action<{ dir: string }> = async (output, { dir }) => {
  const folder = new NodeFolder(dir)
  if (!folder.isSetUp)
    throw wrongUsage(`${dir} is not a node's folder; make one with: pulse-node init --dir ${dir}`)
  let hasFailed = false
  for await (const finding of examine(folder)) {
    const { check, status, message, advice } = finding
    const lines = [message, ...(advice ? [`To do: ${advice}`] : [])]
      .join('\n')
      .replaceAll('\n', `\n${' '.repeat(19)}`)
    output.result(finding, `${status.padEnd(9)}${check.padEnd(10)}${lines}`)
    hasFailed ||= status === 'failed'
  }
  return hasFailed ? 'no' : undefined
}
