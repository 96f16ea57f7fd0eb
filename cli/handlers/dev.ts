import { existsSync } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import type { OutgoingAction } from '../../central/actions/dispatch/adapter.ts'
import type { Bundle } from '../../contracts/bundle.ts'
import { PulseError } from '../../protocols/errors.ts'
import { MAIN_CHANNEL } from '../../protocols/records/registry.ts'
import { type CheckOptions, readCheckedBundle } from '../bundles/check.ts'
import { readBundleFolder } from '../bundles/folder.ts'
import { commandsToTry, configPath, type DemoNodes, runDemo } from '../dev/demo.ts'
import { openDevGateway } from '../dev/gateway.ts'
import { type Mailbox, type ReceivedMail, routeMailTo, startMailbox } from '../dev/mailbox.ts'
import { createDevNetwork, publishBundle } from '../dev/network.ts'
import { type DatabaseUrls, startNodes, untilNodesSynced } from '../dev/nodes.ts'
import { startWebhookReceiver, type WebhookReceiver } from '../dev/receiver.ts'
import { type Shop, startShop } from '../dev/shop.ts'
import { fillShowcase, isRefused, observeInShadow, showcaseFolder } from '../dev/showcase.ts'
import { type DevNode, NodeSupervisor } from '../dev/supervisor.ts'
import { stampOf, watchBundle } from '../dev/watch.ts'
import { wrongUsage } from '../program/arguments.ts'
import type { CommandHandler } from '../program/program.ts'
import { stopSignal, untilAborted } from '../program/signals.ts'
import { aligned } from '../terminal/output.ts'
import { consoleLink } from './console.ts'

const MAX_EDGES = 32

interface Options extends CheckOptions, DatabaseUrls {
  dir?: string
  bundle?: string
  edges: number
  demo?: boolean
  once?: boolean
  watch?: boolean
}

export const dev: CommandHandler<Options> = async (output, options) => {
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
  const isShowcase = options.demo && !options.once
  // A folder that the demo has filled keeps its own bundle, because the starter bundle lacks the events and actions
  // that its data needs.
  const filled =
    options.demo && options.dir && existsSync(showcaseFolder(options.dir)) && showcaseFolder(options.dir)
  const folder = options.bundle ?? (filled || configPath('bundle'))
  const stamp = await stampOf(folder)
  const bundle = await (options.watch ? readCheckedBundle(output, folder, options) : readBundleFolder(folder))
  const dir = options.dir ? resolve(options.dir) : await mkdtemp(join(tmpdir(), 'pulse-dev-'))
  const supervisor = new NodeSupervisor((nodeDir) => {
    if (!stopping.aborted)
      output.note(`A node has stopped. To bring it back: pulse-node start --dir ${nodeDir}`)
  })
  stopping.addEventListener('abort', () => void supervisor.stop())

  let receiver: WebhookReceiver | undefined
  let mailbox: Mailbox | undefined
  let shop: Shop | undefined
  let printsArrivals = false
  try {
    const created = await createDevNetwork(dir)
    const { network, keys } = created
    const arrived = { actions: new Map<string, OutgoingAction>(), mails: [] as ReceivedMail[] }
    const onAction = (action: OutgoingAction): void => {
      const { decision_id, action_type, params } = action
      if (options.demo && !printsArrivals) arrived.actions.set(decision_id, action)
      if (printsArrivals) say(`The webhook received ${decision_id}  ${action_type} ${JSON.stringify(params)}`)
    }
    receiver = await startWebhookReceiver(
      dir,
      created.centralDir,
      onAction,
      options.demo ? isRefused : undefined,
    )
    if (isShowcase) await observeInShadow(created.centralDir)
    mailbox = await startMailbox(dir, (mail) => {
      if (options.demo) arrived.mails.push(mail)
      if (printsArrivals) say(`The mailbox received ${JSON.stringify(mail.subject)} for ${mail.to}`)
    })
    await routeMailTo(mailbox, bundle, created.centralDir)
    shop = await startShop(created, bundle)
    const nodes = await startNodes(supervisor, dir, created, { ...options, hasGateway: true })
    shop.open(nodes)
    const gateway = await openDevGateway(dir, nodes)
    say(`Started central and ${options.edges} edges in ${dir}`)

    const federation = { network, peer: [(nodes[0] as DevNode).multiaddr] }
    const sequence = await publishBundle(
      federation,
      keys.signers,
      bundle,
      Boolean(options.bundle || options.demo),
    )
    await untilNodesSynced(nodes, sequence, stopping)
    say(`Pointer ${sequence} of ${MAIN_CHANNEL}, signed by 2 of 3, is in force on every node.`)

    const publish = async (next: Bundle, waitFor: DevNode[]): Promise<number> => {
      const reached = await publishBundle(federation, keys.signers, next, true)
      await untilNodesSynced(waitFor, reached, stopping)
      return reached
    }
    if (options.demo) await runDemo(dir, created, nodes as DemoNodes, arrived, say)
    if (isShowcase) {
      const showcase = { dir, network: created, nodes: nodes as DemoNodes, arrived: arrived.actions, say }
      await fillShowcase({ ...showcase, publish: (next) => publish(next, nodes) })
    }
    const link = options.once ? undefined : await consoleLink({ dir: created.centralDir })
    const addresses = nodes.map((node, index) => [index === 0 ? 'central' : `edge-${index}`, node.multiaddr])
    const webhook = { url: receiver.url, file: receiver.file }
    output.result(
      {
        network,
        nodes,
        keys,
        gateway,
        webhook,
        mailbox: { url: mailbox.url, dir: mailbox.dir },
        shop: { url: shop.url },
        console: link,
      },
      aligned({
        network,
        ...Object.fromEntries(addresses),
        browsers: (nodes[1] ?? nodes[0])?.websocket,
        gateway: gateway.url,
        actions: webhook.file,
        mailbox: mailbox.url,
        shop: shop.url,
        console: link?.url,
      }),
    )
    printsArrivals = !output.json
    if (options.once) return
    say(commandsToTry(dir, created, nodes, gateway, isShowcase ? showcaseFolder(dir) : resolve(folder)))
    // A save waits only for central. Edges catch up by themselves, and a stopped edge must not delay the save.
    const onSave = (saved: Bundle): Promise<number> => publish(saved, nodes.slice(0, 1))
    if (options.watch) await watchBundle(output, { dir: folder, stamp, options, publish: onSave }, stopping)
    await untilAborted(stopping)
  } catch (error) {
    // Stopping the nodes makes whatever was running fail, and that error's message would be misleading.
    throw stopping.aborted
      ? new PulseError('stopping', 'stopped before the network was up', 'unknown')
      : error
  } finally {
    await supervisor.stop()
    receiver?.stop()
    mailbox?.stop()
    shop?.stop()
    if (!options.dir) await rm(dir, { recursive: true, force: true })
  }
}
