import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parse, stringify } from 'yaml'
import { CentralConfig } from '../../central/config.ts'
import { restoreCentral } from '../../central/storage/backup.ts'
import { compileBundle } from '../../contracts/compile.ts'
import { openBackup } from '../../daemon/backup/backup.ts'
import { openingKey } from '../../protocols/crypto/sealing.ts'
import { instant } from '../../protocols/time.ts'
import { shopFiles } from './bundles.ts'
import { command } from './commands.ts'
import { Federation, TOKEN } from './federation.ts'
import { seedOf } from './records.ts'
import { scratch } from './scratch.ts'

export const guest = (anonymous_id) => ({ anonymous_id })

export const joining = (from, identity, extra) => ({ identity, merge: { from }, ...extra })

const GREETING = 'Hello{{#if profile.first_name}} {{profile.first_name}}{{/if}}.'

/** The small shop with a profile, a mail and a note that greet by name, and any further `shop.documents`. */
export function peopleFiles(edit = () => {}) {
  let made
  const files = shopFiles((shop) => {
    const parameters = { template_id: { type: 'string', required: true } }
    shop.actions.note = { ...shop.actions.banner, parameters, requires_consent: undefined }
    shop.actions.mail = { ...shop.actions.note, target: 'external_provider', side_effect: 'outbound_message' }
    shop.profile = {
      first_name: { type: 'string', purpose: 'offers', max_length: 40 },
      city: { type: 'string', purpose: 'analytics' },
    }
    const template = (id, medium, more) => ({
      template: { id, action: id, medium, text: GREETING, default_locale: 'en', ...more },
    })
    shop.documents = [
      template('note', 'in_app'),
      template('mail', 'email', { subject: GREETING, html: `<p>${GREETING}</p>` }),
    ]
    edit(shop)
    made = shop
  })
  files['telemetry.yaml'] = stringify({ ...parse(files['telemetry.yaml']), profile: made.profile })
  if (made.app) {
    const telemetry = parse(files['telemetry.yaml'])
    telemetry.categories.app = { events: made.app }
    files['telemetry.yaml'] = stringify(telemetry, { aliasDuplicateObjects: false })
  }
  for (const [at, document] of made.documents.entries()) files[`more${at}.yaml`] = stringify(document)
  return new Map(Object.entries(files))
}

export const peopleBundle = (edit) => compileBundle(peopleFiles(edit))

/** Central with a journal and backups, and short ways to ask it about people. */
export async function peopleAt(urls, { bundle = peopleBundle(), central: more, ...options } = {}) {
  const operators = await Promise.all(['olga', 'omar'].map((name) => openingKey(seedOf(name))))
  const keys = operators.map(({ publicKey }) => publicKey)
  const federation = await Federation.found({ urls: await urls(), ...options })
  const dir = federation.dirOf('central')
  const settings = {
    backup: { dir: scratch(), keys, identity_keys: keys },
    central: { journal_dir: scratch(), ...more },
  }
  writeFileSync(join(dir, 'identity.key'), 'the key file')
  const world = { federation, dir, settings, central: await federation.central(settings) }
  await federation.publish(world.central, bundle)
  const ask = (path, body) => world.central.admin(`/api/${path}`, 'POST', body)
  const held = (identity) => ask('subjects/export', { identity })
  return Object.assign(world, {
    ask,
    held,
    post: async (...items) => (await federation.post(world.central, items)).outcomes,
    /** Moves the clock on, and returns the new time. */
    later: () => instant(++federation.now),
    run: (...args) => command([...args, '--url', world.central.adminUrl], { PULSE_TOKEN: TOKEN }),
    issue: (action, identity) =>
      ask('actions/issue', { action, identity, params: { template_id: action }, reason: 'test' }),
    idsOf: async (identity) => (await held(identity)).events.map(({ event_id }) => event_id).sort(),
    backUp: async () => (await ask('backup')).backup,
    /** Central's folder and databases are lost, and it recovers from a backup and its journal. */
    async restore(backup) {
      await world.central.stop()
      for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true })
      federation.urls = await urls()
      await restoreCentral(await openBackup(backup, operators), dir, CentralConfig.parse(federation.urls))
      world.central = await federation.central(settings)
      const recovered = await ask('recover', { alone: true })
      await federation.publish(world.central, bundle)
      return recovered
    },
  })
}
