// The parts of a SQLite page that hold nothing: https://www.sqlite.org/fileformat2.html#b_tree_pages

/** The size of a b-tree page's header, by the page's first byte. */
const HEADER_SIZES: Record<number, number> = { 2: 12, 5: 12, 10: 8, 13: 8 }
const FREEBLOCK_HEADER = 4
const ZEROS = Buffer.alloc(65_536)

/**
 * Overflow and freelist pages begin with a page number. In a file of fewer pages than this its first byte is
 * 0 or 1, so none of them can be taken for a b-tree page.
 */
export const MAX_PAGES = 2 ** 25

type Range = [start: number, end: number]

/**
 * Returns the unused ranges of a b-tree page that are not all zeros: the gap between its cell pointers and its
 * cells, and its freeblocks. Any other page has none, and neither has a damaged one, which is left as it is for
 * whoever salvages it. The page is the `size` bytes at `base`, and the ranges count from there.
 */
export function staleRanges(bytes: Buffer, base: number, size: number): Range[] {
  const header = HEADER_SIZES[bytes[base] as number]
  if (header === undefined) return []
  const numberAt = (offset: number): number => bytes.readUInt16BE(base + offset)
  const [pointersEnd, cellsStart] = [header + 2 * numberAt(3), numberAt(5) || 65_536]
  if (pointersEnd > cellsStart || cellsStart > size) return []

  const ranges: Range[] = []
  const consider = (start: number, end: number): void => {
    if (ZEROS.compare(bytes, base + start, base + end, 0, end - start) !== 0) ranges.push([start, end])
  }
  consider(pointersEnd, cellsStart)
  for (let [block, earliest] = [numberAt(1), cellsStart]; block !== 0; block = numberAt(block)) {
    if (block < earliest || block + FREEBLOCK_HEADER > size) return []
    earliest = block + numberAt(block + 2)
    if (earliest < block + FREEBLOCK_HEADER || earliest > size) return []
    consider(block + FREEBLOCK_HEADER, earliest)
  }

  for (const [start, end] of ranges)
    for (let pointer = header; pointer < pointersEnd; pointer += 2) {
      const cell = numberAt(pointer)
      if (cell >= start && cell < end) return []
    }
  return ranges
}
