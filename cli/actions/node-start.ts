import { rm } from 'node:fs/promises'
import { destination, pino } from 'pino'
import type { Log } from '../../dht/log.ts'
import { isWebSocket } from '../../dht/websockets.ts'
import { type Id, idOf } from '../../protocols/canonical.ts'
import { PulseError } from '../../protocols/errors.ts'
import { encodeRecord } from '../../protocols/records/signed.ts'
import { SECOND } from '../../protocols/time.ts'
import { wrongUsage } from '../arguments.ts'
import { readText } from '../bundle-folder.ts'
import { PRIVATE, prettyJson, readJsonFile, replaceFile } from '../files.ts'
import { freePorts } from '../free-ports.ts'
import { type Config, parseConfig, withEnvironment, withSettings } from '../node-config.ts'
import { type NodeFlags, settingsOf } from '../node-flags.ts'
import { NodeFolder, Running } from '../node-folder.ts'
import { startProfile } from '../profiles.ts'
import { type Action, EXIT } from '../program.ts'
import { readProposal } from '../proposal.ts'
import { stopSignal, untilAborted } from '../signals.ts'
import { setUpNode } from './node-init.ts'

const STOP_TIMEOUT = 8 * SECOND
const NO_NETWORK = 'give the network id with --network, or the first registry with --genesis'

async function readGenesis(file: string): Promise<{ network: Id; record: Uint8Array }> {
  const proposal = await readProposal(file)
  if (proposal.payload.network)
    throw new PulseError('not_genesis', `${file} is not a network's first registry`)
  return { network: idOf(proposal.payload), record: encodeRecord(proposal) }
}

function createLog(level: Config['log_level']): Log {
  // A full disk or a closed pipe must not stop the node.
  const stream = destination({ fd: 2, sync: true, maxLength: 1 << 20 }).on('error', () => {})
  const formatters = { level: (name: string) => ({ level: name }) }
  return pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, stream)
}

export const start: Action<NodeFlags & { genesis?: string }> = async (output, options) => {
  const stopping = stopSignal()
  const genesis = options.genesis ? await readGenesis(options.genesis) : undefined
  const flags = { ...options, network: genesis?.network ?? options.network }
  const folder = new NodeFolder(flags.dir)
  if (!folder.isSetUp) {
    if (!flags.network) throw wrongUsage(NO_NETWORK)
    await setUpNode(flags)
  }

  const saved = await readText(folder.config)
  const { profile } = parseConfig(folder.config, saved)
  if ((flags.profile ?? profile) !== profile)
    throw wrongUsage(`${flags.dir} holds a node of the profile ${profile}`)
  let text = withSettings(saved, settingsOf(flags, profile))
  text = withSettings(text, await freePorts(parseConfig(folder.config, text)))
  const config = withEnvironment(parseConfig(folder.config, text))
  const { network } = config
  if (!network) throw wrongUsage(NO_NETWORK)

  const log = createLog(config.log_level)
  const node = await startProfile(folder, config, { network, genesis: genesis?.record, clock: Date.now, log })
  try {
    // Only now, so that flags that did not work, or a second daemon, leave the file as it was.
    if (text !== saved) await replaceFile(folder.config, text, PRIVATE)
    await replaceFile(folder.running, prettyJson({ pid: process.pid, admin_url: node.localUrl }))
    const { libp2p } = node.peer.host
    const addresses = libp2p.getMultiaddrs()
    const ready = {
      peer_id: libp2p.peerId.toString(),
      multiaddr: (addresses.find((each) => !isWebSocket(each)) ?? addresses[0])?.toString() ?? null,
      websocket: addresses.find(isWebSocket)?.toString(),
      admin_url: node.adminUrl,
      public_url: node.role.publicUrl,
      profile,
      network,
    }
    log.info(ready, 'started')
    output.result(ready)
    await untilAborted(stopping)
  } finally {
    // Whatever was acknowledged is on the disk, so a database that does not answer need not be waited for.
    setTimeout(() => {
      log.error({}, 'a part did not stop in time')
      process.exit(EXIT.unknown)
    }, STOP_TIMEOUT).unref()
    await node.stop()
    // By now another daemon may have the folder.
    const running = await readJsonFile(Running, folder.running).catch(() => undefined)
    if (running?.pid === process.pid) await rm(folder.running)
    log.info({}, 'stopped')
  }
}
