import type { Report } from '../../policy/catalog.ts'

// What is left of a Handlebars text once it is checked. Every name in it is absolute.

/** Keys from the top of the context: `params`, `name`. `#0` is the state of the outermost loop. */
export type Path = readonly string[]

export type Value =
  | { kind: 'path'; path: Path }
  | { kind: 'lookup'; path: Path; key: Path }
  | { kind: 'date'; path: Path; shiftMs: number }

export interface Print {
  kind: 'print'
  value: Value
  /** It stands inside a link's address, and so is percent-encoded. */
  isInUrl?: boolean
  report: Report
}

export interface Block {
  kind: 'if' | 'each'
  path: Path
  body: Node[]
  otherwise: Node[]
  report: Report
}

export type Node = { kind: 'text'; text: string } | Print | Block

export const PARTS = ['subject', 'text', 'html'] as const
export type PartName = (typeof PARTS)[number]
export type Parts<T> = { text: T; subject?: T; html?: T }

export const UNSUBSCRIBE_URL = 'unsubscribe_url'

export const isUnsubscribe = ({ value }: Print): boolean => value.path[0] === UNSUBSCRIBE_URL

export const escapeHtml = (text: string): string =>
  text.replace(/[&<>"'`]/g, (character) => `&#${character.charCodeAt(0)};`)

/** The text with `hole` for each value, and with what `choose` makes of each block. */
export function flatten(
  nodes: readonly Node[],
  hole: (print: Print) => string,
  choose: (block: Block, inner: (nodes: readonly Node[]) => string) => string,
): string {
  const inner = (each: readonly Node[]): string => flatten(each, hole, choose)
  return nodes
    .map((node) =>
      node.kind === 'text' ? node.text : node.kind === 'print' ? hole(node) : choose(node, inner),
    )
    .join('')
}
