import { existsSync } from 'node:fs'
import { setFlagsFromString } from 'node:v8'
import { isWebSocket } from '../../../dht/transports/websockets.ts'
import { type Id, idOf } from '../../../protocols/canonical.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { encodeRecord } from '../../../protocols/records/signed.ts'
import { PRIVATE, readText, replaceFile } from '../../files/read-write.ts'
import { parseConfig, withEnvironment, withSettings } from '../../node/config.ts'
import { type NodeFlags, settingsOf } from '../../node/flags.ts'
import { NodeFolder } from '../../node/folder.ts'
import { freePorts } from '../../node/free-ports.ts'
import { startProfile } from '../../node/profiles.ts'
import { createLog, runUntil } from '../../node/running.ts'
import { wrongUsage } from '../../program/arguments.ts'
import type { CommandHandler } from '../../program/program.ts'
import { stopSignal } from '../../program/signals.ts'
import { readProposal } from '../../signing/proposal-file.ts'
import { setUpNode } from './init.ts'

const NO_NETWORK = 'give the network id with --network, or the first registry with --genesis'

async function readGenesis(file: string): Promise<{ network: Id; record: Uint8Array }> {
  const proposal = await readProposal(file)
  if (proposal.payload.network)
    throw new PulseError('not_genesis', `${file} is not a network's first registry`)
  return { network: idOf(proposal.payload), record: encodeRecord(proposal) }
}

export const start: CommandHandler<NodeFlags & { genesis?: string }> = async (output, options) => {
  const stopping = stopSignal()
  const folder = new NodeFolder(options.dir)
  // A service manager passes the same flags at every start, so the first registry may also be a file in the node's
  // folder.
  const file = options.genesis ?? (!options.network && existsSync(folder.genesis) && folder.genesis)
  const genesis = file ? await readGenesis(file) : undefined
  const flags = { ...options, network: genesis?.network ?? options.network }
  if (!folder.isSetUp) {
    if (!flags.network) throw wrongUsage(NO_NETWORK)
    await setUpNode(flags)
  }

  const saved = await readText(folder.config)
  const { profile } = parseConfig(folder.config, saved)
  if ((flags.profile ?? profile) !== profile)
    throw wrongUsage(`${flags.dir} holds a node of the profile ${profile}`)
  let text = withSettings(saved, settingsOf(flags, profile))
  text = withSettings(text, await freePorts(folder.config, text))
  const config = withEnvironment(parseConfig(folder.config, text))
  const { network } = config
  if (!network) throw wrongUsage(NO_NETWORK)

  // Under load V8 lets a heap grow to four times what is alive before it collects, which doubles central's memory.
  if (profile === 'central') setFlagsFromString('--heap-growing-percent=40')
  const log = createLog(config.log_level)
  const node = await startProfile(folder, config, {
    network,
    genesis: genesis?.record,
    clock: Date.now,
    log,
    hasSqliteThread: true,
  })
  await runUntil(stopping, { folder, log, localUrl: node.localUrl, stop: () => node.stop() }, async () => {
    // The config is saved only once the node has started, so that wrong flags, or a second daemon, leave the file
    // unchanged.
    if (text !== saved) await replaceFile(folder.config, text, PRIVATE)
    const { libp2p } = node.peer.host
    const addresses = libp2p.getMultiaddrs()
    const ready = {
      peer_id: libp2p.peerId.toString(),
      multiaddr: (addresses.find((each) => !isWebSocket(each)) ?? addresses[0])?.toString() ?? null,
      websocket: addresses.find(isWebSocket)?.toString(),
      admin_url: node.adminUrl,
      public_url: node.role.publicUrl,
      gateway_url: node.gatewayUrl,
      profile,
      network,
    }
    log.info(ready, 'started')
    output.result(ready)
  })
}
