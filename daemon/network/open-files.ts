import type { Log } from '../../protocols/runtime/log.ts'

// Every connection is an open file, and so are the stores, the database's connections and each webhook. A process may
// have only so many, so each listener gets a part of them that leaves room for the others and for the node's own work.

/**
 * The files reserved for the node's own use. If the limit is under twice this, half of the limit is reserved.
 */
export const OWN_FILES = 4096

/**
 * Each listener's share of the remaining files. A node may have two admin listeners, and an edge has no
 * public one.
 */
const SHARES = { admin: 1 / 16, public: 1 / 2, central: 3 / 8, edge: 7 / 8, gateway: 1 }
const NAMES = {
  admin: 'the admin API',
  public: 'the public API',
  central: 'peers',
  edge: 'peers',
  gateway: 'the gateway',
}
export type ListenerKind = keyof typeof SHARES

let limit: number | undefined
let hasGateway = false

/** Halves every share, so that a gateway gets one half of the files and the other listeners the rest. */
export function shareFilesWithGateway(): void {
  hasGateway = true
}

/** The process's limit of open files. Node has already raised it as far as it can. Windows has no limit. */
function openFileLimit(): number {
  if (limit === undefined) {
    // Otherwise the report would look up the name of every open socket.
    const report = Object.assign(process.report, { excludeNetwork: true }).getReport()
    limit =
      Number((report as { userLimits?: { open_files: { soft: unknown } } }).userLimits?.open_files.soft) ||
      Infinity
  }
  return limit
}

export const fileShareOf = (files: number, kind: ListenerKind): number =>
  Math.floor((files - Math.min(OWN_FILES, files / 2)) * SHARES[kind])

/** How many connections a listener may admit, of the `wanted` ones. */
export function connectionLimitFor(kind: ListenerKind, wanted: number, log: Log): number {
  const files = openFileLimit()
  const connections = Math.min(wanted, Math.floor(fileShareOf(files, kind) / (hasGateway ? 2 : 1)))
  if (connections < wanted && kind !== 'admin')
    log.info(
      { open_files: files, connections },
      `the limit of open files leaves fewer connections for ${NAMES[kind]}`,
    )
  return connections
}
