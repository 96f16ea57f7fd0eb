import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { pulseProgram } from '../../cli/commands/pulse.ts'
import { startNodeProcess } from '../support/processes.ts'
import { pulse, pulseNode } from '../support/programs.ts'
import { scratch } from '../support/scratch.ts'

it('a network is founded from public keys and an encrypted anchor key, and starts with no peer', async () => {
  const cwd = scratch({ 'passphrase.txt': '\uFEFFcorrect horse\r\n' })
  const run = (line, passphrase = 'correct horse') =>
    pulse(`${line} --json`.split(' '), { cwd, env: { PULSE_PASSPHRASE: passphrase } })

  const anchor = await run('key new anchor.key')
  expect(anchor.json).toMatchObject({ name: 'anchor', encrypted: true })
  expect(statSync(join(cwd, 'anchor.key')).mode & 0o777).toBe(0o600)
  expect((await run('key new anchor.key')).code).toBe(1)
  writeFileSync(join(cwd, 'anchor.pub'), (await run('key show anchor.key')).stdout)
  const signer = (await run('key new signer.key --no-passphrase')).json.public_key
  await pulseNode(['init', '--dir', 'central', '--profile', 'central'], { cwd })

  const init = `network init --anchor anchor.pub --signer sam=${signer} --central central/central.pub.json --out genesis.json`
  expect((await run(`${init} --signer signer.key`)).code).not.toBe(0)
  const { network } = (await run(init)).json
  const [dir, genesis] = [join(cwd, 'central'), join(cwd, 'genesis.json')]
  const unsigned = await pulseNode(['start', '--dir', dir, '--genesis', genesis])
  expect(unsigned).toMatchObject({ code: 1, stderr: expect.stringContaining('0 of the 1 signatures') })

  const sign = 'sign genesis.json --key anchor.key'
  expect((await run(sign)).code).toBe(2)
  expect(await run(`${sign} --yes`, 'wrong')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('is wrong'),
  })
  const signed = await run(`${sign} --yes --passphrase-file passphrase.txt`, 'not this one')
  expect(signed).toMatchObject({ json: { complete: true }, stderr: expect.stringContaining('"sam"') })

  // A start that fails after it has taken up the registry must still end.
  writeFileSync(join(dir, 'database.id'), 'another database')
  expect(await pulseNode(['start', '--dir', dir, '--genesis', genesis])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('not the database'),
  })
  rmSync(join(dir, 'database.id'))

  const central = await startNodeProcess(dir, '--genesis', genesis)
  expect((await pulseNode(['status', '--dir', dir, '--json'])).json).toMatchObject({
    health: 'LIVE',
    network,
    peers: 0,
    queue_depth: 0,
    registry: 1,
  })
  const shown = await run(`registry show --network ${network} --peer ${central.multiaddr}`)
  expect(shown.json).toMatchObject({ id: network, number: 1 })
  expect(readFileSync(join(dir, 'config.yaml'), 'utf8')).toMatch(
    new RegExp(`# The id of .*\nnetwork: ${network}`),
  )

  await central.stop()
  const elsewhere = await pulseNode(['start', '--dir', dir, '--network', `b3:${'0'.repeat(64)}`])
  expect(elsewhere).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`belongs to the network ${network}`),
  })
})

it('a mistake in a config file is named with its line, column and cause', async () => {
  const dir = scratch({ 'config.yaml': 'version: 1\r\npeer: []\r\nlisten:\r\n  - localhost:7400\r\n' })
  const { code, stderr } = await pulseNode(['start', '--dir', dir])
  expect(code).toBe(1)
  expect(stderr).toContain('config.yaml:2:1 unknown key "peer"; did you mean "peers"?')
  expect(stderr).toContain('config.yaml:4:5 listen.0: expected a multiaddr')
})

describe('the command line', () => {
  async function* helpPages(run, path = []) {
    const page = await run([...path, '--help'])
    yield { path, code: page.code, stdout: page.stdout }
    const names =
      page.stdout
        .split('Commands:')[1]
        ?.split('\n\n')[0]
        .match(/(?<=^ {2})[a-z][\w-]*/gm) ?? []
    for (const name of names) if (name !== 'help') yield* helpPages(run, [...path, name])
  }

  /** `pulse` has too many commands to start a process for each. */
  function inProcess(args) {
    const page = { stdout: '' }
    const capture = (command) =>
      command.configureOutput({ writeOut: (text) => (page.stdout += text) }).commands.forEach(capture)
    const program = pulseProgram()
    capture(program)
    return program.parseAsync(args, { from: 'user' }).catch(({ exitCode }) => ({ ...page, code: exitCode }))
  }

  it.for([(args) => (args.length > 1 ? inProcess(args) : pulse(args)), pulseNode])(
    'has --help with an example for every command',
    async (run) => {
      for await (const { path, code, stdout } of helpPages(run)) {
        expect({ path, code, stdout }).toMatchObject({
          code: 0,
          stdout: expect.stringMatching(/Example:\n {2}pulse/),
        })
      }
    },
  )

  it('exits 2 on wrong usage and 3 when it cannot find out', async () => {
    const network = `b3:${'0'.repeat(64)}`
    const { multiaddr, stop } = await startNodeProcess(scratch(), '--network', network)
    const env = { PULSE_NETWORK: '', PULSE_PEER: '' }
    const codeOf = async (line) => (await pulse(line.split(' '), { env })).code
    expect(await codeOf('audit verfiy')).toBe(2)
    expect(await codeOf('audit verify')).toBe(2)
    expect(await codeOf(`audit verify --network ${network} --peer localhost`)).toBe(2)
    expect(await codeOf(`audit verify --network ${network} --peer ${multiaddr}`)).toBe(3)
    await stop()
    expect(await codeOf(`channel show pulse/main --network ${network} --peer ${multiaddr}`)).toBe(3)
  })
})
