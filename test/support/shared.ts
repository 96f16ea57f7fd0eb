import { readFileSync } from 'node:fs'
import { join } from 'node:path'

const dir = process.env.PULSE_SHARED_DIR

/** Tests that read public vectors or example data skip themselves when this is false. */
export const hasShared = Boolean(dir)

export const sharedPath = (...parts) => join(dir, ...parts)

export const sharedJson = (...parts) => JSON.parse(readFileSync(sharedPath(...parts), 'utf8'))
