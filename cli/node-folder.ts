import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, readFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import * as z from 'zod'
import { CentralSeeds, type Keyring, KeyUse, keyringOf, publicKeysOf, withNewSeeds } from '../central/keys.ts'
import { fromHex, toHex } from '../protocols/bytes.ts'
import { newSeed, Seed, signingKey } from '../protocols/crypto/keys.ts'
import { formatVersion } from '../protocols/parse.ts'
import type { Profile } from '../protocols/records/node.ts'
import type { CentralKeys } from '../protocols/records/registry.ts'
import { createFile, PRIVATE, prettyJson, readJsonFile, replaceFile } from './files.ts'
import { keyFileFor, unlockSeed } from './key-file.ts'

const IdentityKey = z.strictObject({ version: formatVersion(1), key: Seed })

/** Written while a node runs, so that commands can find it from its folder. */
export const Running = z.object({ pid: z.int(), admin_url: z.string() })

/** The files of a node. A daemon must start unattended, so its keys are guarded by file modes alone. */
export class NodeFolder {
  readonly config: string
  readonly peerKey: string
  readonly adminToken: string
  readonly running: string
  readonly centralKey: string
  readonly centralPublic: string
  readonly identityKey: string

  constructor(readonly dir: string) {
    this.config = join(dir, 'config.yaml')
    this.peerKey = join(dir, 'peer.key')
    this.adminToken = join(dir, 'admin.token')
    this.running = join(dir, 'running.json')
    this.centralKey = join(dir, 'central.key')
    this.centralPublic = join(dir, 'central.pub.json')
    this.identityKey = join(dir, 'identity.key')
  }

  get isSetUp(): boolean {
    return existsSync(this.config)
  }

  /** Keys that are already there are kept. The config comes last, and marks the folder as complete. */
  async setUp(profile: Profile, configText: string): Promise<void> {
    await mkdir(this.dir, { recursive: true, mode: 0o700 })
    const secrets = new Map([
      [this.peerKey, prettyJson(await keyFileFor(profile, newSeed(), undefined))],
      [this.adminToken, `${randomBytes(32).toString('base64url')}\n`],
    ])
    if (profile === 'central') {
      secrets.set(this.centralKey, prettyJson(withNewSeeds(undefined, KeyUse.options)))
      secrets.set(this.identityKey, prettyJson({ version: 1, key: toHex(newSeed()) }))
    }
    for (const [file, text] of secrets) if (!existsSync(file)) await createFile(file, text, PRIVATE)
    if (profile === 'central') await this.#writePublicKeys()
    await createFile(this.config, configText, PRIVATE)
  }

  /** The files that a backup's node part holds. Identity mapping's key goes with its own part. */
  filesToBackUp(profile: Profile): string[] {
    return [this.config, this.peerKey, ...(profile === 'central' ? [this.centralKey] : [])].map((file) =>
      basename(file),
    )
  }

  /** Adds new keys beside the old ones. Central goes on using the old until a registry names the new. */
  async addCentralKeys(uses: KeyUse[]): Promise<CentralKeys> {
    const seeds = withNewSeeds(await readJsonFile(CentralSeeds, this.centralKey), uses)
    await replaceFile(this.centralKey, prettyJson(seeds), PRIVATE)
    return this.#writePublicKeys()
  }

  async #writePublicKeys(): Promise<CentralKeys> {
    const keys = publicKeysOf(await this.readKeyring(), signingKey(await this.readPeerSeed()).publicKey)
    await replaceFile(this.centralPublic, prettyJson(keys))
    return keys
  }

  readPeerSeed(): Promise<Uint8Array> {
    return unlockSeed({ key: this.peerKey })
  }

  async readAdminToken(): Promise<string> {
    return (await readFile(this.adminToken, 'utf8')).trim()
  }

  async readKeyring(): Promise<Keyring> {
    return keyringOf(await readJsonFile(CentralSeeds, this.centralKey))
  }

  async readIdentityKey(): Promise<Uint8Array> {
    return fromHex((await readJsonFile(IdentityKey, this.identityKey)).key)
  }
}
