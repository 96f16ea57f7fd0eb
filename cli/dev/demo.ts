import { execFile } from 'node:child_process'
import { join, relative } from 'node:path'
import { promisify } from 'node:util'
import { packageFile } from '../../daemon/package.ts'
import { LIST_ACTIONS } from '../../protocols/admin/actions.ts'
import type { ListedDecision } from '../../protocols/admin/decisions.ts'
import { PulseError } from '../../protocols/errors.ts'
import { pause } from '../../protocols/time.ts'
import { adminClient } from '../network/admin-client.ts'
import type { DevGateway } from './gateway.ts'
import type { ReceivedMail } from './mailbox.ts'
import type { DevNetwork } from './network.ts'
import { type DevNode, programPath } from './supervisor.ts'

export const configPath = (name: string): string => packageFile('configs', name)

/** Formats a path as it would be typed in a shell in the current folder. */
function shellPath(path: string): string {
  const near = relative('.', path)
  const text = near.startsWith('..') ? path : near
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`
}

function expect(isSo: boolean, what: string): void {
  if (!isSo) throw new PulseError('demo_failed', `the demo expected ${what}`)
}

export type DemoNodes = [central: DevNode, first: DevNode, second: DevNode]

/** Returns a function that runs `pulse` against one peer, and parses its lines of JSON. */
export function commandRunner(network: string) {
  return async <T>(peer: DevNode, ...args: string[]): Promise<T[]> => {
    const env = { ...process.env, PULSE_NETWORK: network, PULSE_PEER: peer.multiaddr }
    const { stdout } = await promisify(execFile)(
      process.execPath,
      [programPath('pulse'), ...args, '--json'],
      {
        env,
        maxBuffer: Infinity,
      },
    ).catch(({ stderr }: { stderr: string }) => {
      throw new PulseError('demo_failed', `pulse ${args.join(' ')} failed:\n${stderr}`)
    })
    return stdout.split('\n').flatMap((line) => (line ? [JSON.parse(line)] : []))
  }
}

/** Waits until the outbox has nothing left to send. */
export async function untilDelivered({ dir }: DevNode): Promise<void> {
  const waiting = () => adminClient({ dir }).call(LIST_ACTIONS, { state: 'pending' })
  for (let polls = 1; (await waiting()).actions.length > 0; polls++) {
    expect(polls < 600, 'every action to be delivered')
    await pause(100)
  }
}

/** Walks through the product with its real commands, and throws unless each does what it should. */
export async function runDemo(
  dir: string,
  { network, keys }: DevNetwork,
  [central, first, second]: DemoNodes,
  arrived: { actions: ReadonlyMap<string, unknown>; mails: readonly ReceivedMail[] },
  say: (text: string) => void,
): Promise<void> {
  const pulse = commandRunner(network)

  say('\n1. Five orders go through the first edge, signed and sealed.')
  type Counts = { accepted: number; duplicate: number; rejected: { consent_missing?: number } }
  const [sent] = (await pulse(first, 'emit', configPath('events.ndjson'), '--key', keys.service)) as [Counts]
  say(
    `   ${sent.accepted} accepted, ${sent.duplicate} seen before, ${sent.rejected.consent_missing} without consent`,
  )
  expect(
    sent.accepted + sent.duplicate === 4 && sent.rejected.consent_missing === 1,
    'four orders to be taken',
  )

  say('2. Central ran the signed rules. It knows people only by pseudonym.')
  const decisions = await pulse<ListedDecision>(central, 'decision', 'list', '--dir', central.dir)
  for (const { decision_id, rule_id, subject_id, action_type, params } of decisions.slice(0, 5)) {
    say(
      `   ${decision_id}  ${rule_id}  ${subject_id.slice(0, 13)}…  ${action_type} ${JSON.stringify(params)}`,
    )
  }
  const hasFired = (rule: string): boolean => decisions.some(({ rule_id }) => rule_id === rule)
  expect(hasFired('R0001') && hasFired('R0002'), 'a decision by each of the two rules')
  await untilDelivered(central)
  say(
    `   ${arrived.actions.size} actions reached the webhook on this machine, which checked their signatures`,
  )
  expect(sent.accepted < 4 || arrived.mails.length > 0, 'the first order to bring a mail')
  for (const { subject, to } of arrived.mails)
    say(`   "${subject}" reached ${to}; open the mailbox below to read it and unsubscribe`)

  say('3. Central seals the epoch, and hands its Merkle root to the federation.')
  const [root] = (await pulse(central, 'audit', 'seal', '--dir', central.dir)) as [
    { epoch: number; merkle_root: string },
  ]
  say(`   epoch ${root.epoch}: ${root.merkle_root}`)

  say('4. An auditor who knows only the network id asks the second edge.')
  const [chain] = (await pulse(second, 'audit', 'verify', '--deep')) as [{ epochs: number; records: number }]
  say(`   the chain verifies up to epoch ${chain.epochs}, with ${chain.records} records`)
  expect(chain.epochs >= root.epoch && chain.records >= decisions.length, 'the chain to cover every decision')

  const [{ decision_id }, receipt] = [decisions[0] as ListedDecision, join(dir, 'receipt.json')]
  await pulse(second, 'audit', 'prove', decision_id, '--out', receipt)
  const [checked] = await pulse<{ decision_id: string }>(second, 'audit', 'check', receipt)
  expect(checked?.decision_id === decision_id, 'the receipt to be for the decision')
  say(`   the receipt for ${decision_id} checks offline\n\nEvery step held.\n`)
}

export function commandsToTry(
  dir: string,
  { network, keys }: DevNetwork,
  nodes: DevNode[],
  gateway: DevGateway,
  bundle: string,
): string {
  const [central, edge] = [nodes[0] as DevNode, nodes.at(-1) as DevNode]
  const proposal = shellPath(join(dir, 'proposal.json'))
  // The starter bundle is part of the installed package, so it is a copy that gets edited.
  const isStarter = bundle === configPath('bundle')
  const editable = shellPath(isStarter ? join(dir, 'my-bundle') : bundle)
  return [
    '\nTry these in another terminal. Ctrl-C stops the network.\n',
    `export PULSE_NETWORK=${network}`,
    `export PULSE_PEER=${edge.multiaddr}`,
    `export GATEWAY=${gateway.url} WRITE_KEY=${gateway.write_key} CENTRAL=${shellPath(central.dir)}`,
    `npx pulse-node status --dir ${shellPath(edge.dir)}`,
    `npx pulse console --dir ${shellPath(central.dir)}`,
    'npx pulse channel show pulse/main',
    `npx pulse emit ${shellPath(configPath('events.ndjson'))} --key ${shellPath(keys.service)}`,
    `npx pulse decision list --dir ${shellPath(central.dir)}`,
    `npx pulse action list --dir ${shellPath(central.dir)}`,
    `npx pulse audit seal --dir ${shellPath(central.dir)}`,
    'npx pulse audit verify --deep',
    ...(isStarter ? [`npx pulse contract init ${editable}`] : []),
    `\n# Edit a rule in ${editable}, then put it in force:`,
    `npx pulse channel propose pulse/main --bundle ${editable} --out ${proposal}`,
    ...keys.signers.slice(0, 2).map((key) => `npx pulse sign ${proposal} --key ${shellPath(key)}`),
    `npx pulse publish ${proposal}`,
  ].join('\n')
}
