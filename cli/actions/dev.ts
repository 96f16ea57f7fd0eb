import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import type { Bundle } from '../../contracts/bundle.ts'
import type { Status } from '../../daemon/status.ts'
import { PulseError } from '../../protocols/errors.ts'
import { MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { pause, SECOND } from '../../protocols/time.ts'
import { callAdmin } from '../admin-client.ts'
import { wrongUsage } from '../arguments.ts'
import { readBundleFolder } from '../bundle-folder.ts'
import { type CheckOptions, readCheckedBundle } from '../checking.ts'
import { commandsToTry, configPath, runDemo } from '../dev/demo.ts'
import { type Mail, type Mailbox, routeMailTo, startMailbox } from '../dev/mailbox.ts'
import { type DevNetwork, foundNetwork, publishBundle } from '../dev/network.ts'
import { type Receiver, startReceiver } from '../dev/receiver.ts'
import { type Shop, startShop } from '../dev/shop.ts'
import { type DevNode, Supervisor } from '../dev/supervisor.ts'
import { stampOf, watchBundle } from '../dev/watch.ts'
import { aligned } from '../output.ts'
import type { Action } from '../program.ts'
import { stopSignal, untilAborted } from '../signals.ts'

const MAX_EDGES = 32
const SETTLE_TIMEOUT = 60 * SECOND

interface Options extends CheckOptions {
  dir?: string
  bundle?: string
  edges: number
  demo?: boolean
  once?: boolean
  watch?: boolean
  database?: string
  identityDatabase?: string
}

async function startNodes(
  supervisor: Supervisor,
  dir: string,
  { network, genesis, centralDir }: DevNetwork,
  { edges, database, identityDatabase }: Options,
): Promise<DevNode[]> {
  const central = await supervisor.start(centralDir, [
    ...['--genesis', genesis],
    ...(database ? ['--database', database] : []),
    ...(identityDatabase ? ['--identity-database', identityDatabase] : []),
  ])
  const starting = Array.from({ length: edges }, (_, index) =>
    supervisor.start(join(dir, `edge-${index + 1}`), ['--network', network, '--peer', central.multiaddr]),
  )
  return [central, ...(await Promise.all(starting))]
}

/** Waits until every node holds the pointer and its bundle, and the edges have found each other. */
async function settled(nodes: DevNode[], sequence: number, signal: AbortSignal): Promise<void> {
  const deadline = performance.now() + SETTLE_TIMEOUT
  const isReady = ({ channels, problems, peers }: Status): boolean =>
    (channels[MAIN_CHANNEL]?.monotonic_seq ?? 0) >= sequence &&
    peers >= Math.min(2, nodes.length - 1) &&
    !problems.some(({ code }) => code === 'bundle_missing')
  for (const { dir } of nodes) {
    while (!isReady(await callAdmin({ dir }, '/api/status'))) {
      if (performance.now() > deadline) throw new PulseError('timeout', `the node in ${dir} did not catch up`)
      await pause(50, signal)
    }
  }
}

export const dev: Action<Options> = async (output, options) => {
  if (options.edges > MAX_EDGES) throw wrongUsage(`--edges: at most ${MAX_EDGES}`)
  if (options.demo && (options.edges < 2 || options.bundle)) {
    throw wrongUsage('the demo needs two edges and the starter bundle; leave out --edges and --bundle')
  }
  if (options.watch && (!options.bundle || options.once))
    throw wrongUsage('--watch needs --bundle, and cannot be used with --once')
  if (!options.watch && (options.strict || options.allowUnknown || options.solverSteps !== undefined))
    throw wrongUsage('--strict, --allow-unknown and --solver-steps are for --watch')
  const say = (text: string): void => (output.json ? output.note(text) : output.result({}, text))
  const stopping = stopSignal()
  const folder = options.bundle ?? configPath('bundle')
  const stamp = await stampOf(folder)
  const bundle = await (options.watch ? readCheckedBundle(output, folder, options) : readBundleFolder(folder))
  const dir = options.dir ? resolve(options.dir) : await mkdtemp(join(tmpdir(), 'pulse-dev-'))
  const supervisor = new Supervisor((nodeDir) => {
    if (!stopping.aborted)
      output.note(`A node has stopped. To bring it back: pulse-node start --dir ${nodeDir}`)
  })
  stopping.addEventListener('abort', () => void supervisor.stop())

  let receiver: Receiver | undefined
  let mailbox: Mailbox | undefined
  let shop: Shop | undefined
  let isTelling = false
  try {
    const founded = await foundNetwork(dir)
    const { network, keys } = founded
    const arrived = { actions: new Set<string>(), mails: [] as Mail[] }
    receiver = await startReceiver(dir, founded.centralDir, ({ decision_id, action_type, params }) => {
      if (options.demo) arrived.actions.add(decision_id)
      if (isTelling) say(`The webhook received ${decision_id}  ${action_type} ${JSON.stringify(params)}`)
    })
    mailbox = await startMailbox(dir, (mail) => {
      if (options.demo) arrived.mails.push(mail)
      if (isTelling) say(`The mailbox received ${JSON.stringify(mail.subject)} for ${mail.to}`)
    })
    await routeMailTo(mailbox, bundle, founded.centralDir)
    shop = await startShop(founded)
    const nodes = await startNodes(supervisor, dir, founded, options)
    shop.open(nodes)
    say(`Started central and ${options.edges} edges in ${dir}`)

    const federation = { network, peer: [(nodes[0] as DevNode).multiaddr] }
    const sequence = await publishBundle(
      federation,
      keys.signers,
      bundle,
      Boolean(options.bundle || options.demo),
    )
    await settled(nodes, sequence, stopping)
    say(`Pointer ${sequence} of ${MAIN_CHANNEL}, signed by 2 of 3, is in force on every node.`)

    if (options.demo) await runDemo(dir, founded, nodes as [DevNode, DevNode, DevNode], arrived, say)
    const addresses = nodes.map((node, index) => [index === 0 ? 'central' : `edge-${index}`, node.multiaddr])
    const webhook = { url: receiver.url, file: receiver.file }
    output.result(
      {
        network,
        nodes,
        keys,
        webhook,
        mailbox: { url: mailbox.url, dir: mailbox.dir },
        shop: { url: shop.url },
      },
      aligned({
        network,
        ...Object.fromEntries(addresses),
        browsers: (nodes[1] ?? nodes[0])?.websocket,
        actions: webhook.file,
        mailbox: mailbox.url,
        shop: shop.url,
      }),
    )
    isTelling = !output.json
    if (options.once) return
    say(commandsToTry(dir, founded, nodes, resolve(folder)))
    const publish = async (saved: Bundle): Promise<number> => {
      const reached = await publishBundle(federation, keys.signers, saved, true)
      // Edges follow by themselves, and one that was stopped must not hold up a save.
      await settled(nodes.slice(0, 1), reached, stopping)
      return reached
    }
    if (options.watch) await watchBundle(output, { dir: folder, stamp, options, publish }, stopping)
    await untilAborted(stopping)
  } finally {
    await supervisor.stop()
    receiver?.stop()
    mailbox?.stop()
    shop?.stop()
    if (!options.dir) await rm(dir, { recursive: true, force: true })
  }
}
