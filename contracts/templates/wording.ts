import { type Reading, readHtml } from './html.ts'
import { type Block, flatten, isUnsubscribe, type Node, type PartName, type Print } from './tree.ts'

// A template's words as guardrails see them: without markup, and before any value is known.

/** Stands for a value, or for a block that may or may not show. It is a word of its own. */
const GAP = ' \uE002 '
const UNSUBSCRIBE = '\uE003'

const hole = (print: Print): string => (isUnsubscribe(print) ? UNSUBSCRIBE : GAP)

/** Case, spacing, invisible characters and most punctuation make no difference to a phrase. */
export function wordsOf(text: string): string {
  const plain = text
    .normalize('NFKC')
    .toLowerCase()
    .replace(/\p{Cf}/gu, '')
    .replaceAll('ё', 'е')
  const spaced = plain.replace(/[%.!?\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/gu, ' $& ')
  return ` ${spaced} `.replace(/[^\p{L}\p{M}\p{N}\p{Co}%.!?]+/gu, ' ')
}

export const says = (text: string, phrase: string): boolean => wordsOf(text).includes(wordsOf(phrase))

const read = (part: PartName, text: string): Reading =>
  part === 'html'
    ? readHtml(text)
    : { text, labels: [], stressed: [], links: text.includes(UNSUBSCRIBE) ? [UNSUBSCRIBE] : [] }

/** What everybody gets, whichever way the blocks go. */
export const certain = (part: PartName, nodes: readonly Node[]): Reading =>
  read(
    part,
    flatten(nodes, hole, () => GAP),
  )

export const linksToUnsubscribe = ({ links }: Reading): boolean => links.includes(UNSUBSCRIBE)

/** With both branches of every block. */
export const whole = (part: PartName, nodes: readonly Node[]): Reading =>
  read(
    part,
    flatten(nodes, hole, (block, inner) => inner(block.body) + GAP + inner(block.otherwise)),
  )

/** All that somebody may get, as words. A phrase may run into a block, so each branch is also read alone. */
export function possibleWords(part: PartName, nodes: readonly Node[]): string {
  const along = (branch: keyof Block & ('body' | 'otherwise')): Reading =>
    read(
      part,
      flatten(nodes, hole, (block, inner) => inner(block[branch])),
    )
  const readings = [whole(part, nodes), along('body'), along('otherwise')]
  return wordsOf(readings.flatMap(({ text, labels }) => [text, ...labels]).join(GAP))
}
