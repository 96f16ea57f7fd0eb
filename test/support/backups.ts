import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { CentralConfig } from '../../central/config.ts'
import { restoreCentral } from '../../central/storage/backup.ts'
import { openBackup } from '../../daemon/backup/backup.ts'
import { openingKey } from '../../protocols/crypto/sealing.ts'
import { shopBundle } from './bundles.ts'
import { Federation } from './federation.ts'
import { seedOf } from './records.ts'
import { scratch } from './scratch.ts'

export const [olga, omar, otto] = await Promise.all(
  ['olga', 'omar', 'otto'].map((name) => openingKey(seedOf(name))),
)

/** Central with a bundle in force, and the means to back it up and to restore it. */
export async function backedUp({ backup: overrides, bundle = shopBundle(), ...options } = {}) {
  const federation = await Federation.found(options)
  const identity_keys = [olga, omar, otto].map(({ publicKey }) => publicKey)
  const settings = {
    backup: { dir: scratch(), keys: [olga.publicKey], identity_keys, ...overrides },
    central: { journal_dir: scratch() },
  }
  writeFileSync(join(federation.dirOf('central'), 'identity.key'), 'the key file')
  const central = await federation.central(settings)
  await federation.publish(central, bundle)
  const take = async () => (await central.admin('/api/backup', 'POST')).backup

  /** Central's folder and databases are gone, and it comes back from a backup. */
  const restore = async (from, urls = {}, keys = [olga, otto]) => {
    await central.stop()
    const dir = federation.dirOf('central')
    for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true })
    federation.urls = urls
    return restoreCentral(await openBackup(from, keys), dir, CentralConfig.parse(urls))
  }
  return { federation, central, settings, take, restore }
}
