import fc from 'fast-check'

// Arbitraries that damage a valid sample a little, so that a mutant gets deep into its parser.

/** JSON that `JSON.stringify` cannot write. A mutant holds a marker for it until it becomes text. */
const RAW = [
  '1e999',
  '-0',
  '1.0',
  '9007199254740993',
  '{"a":1,"a":2}',
  `${'['.repeat(20_000)}${']'.repeat(20_000)}`,
]
const marker = (index) => `<raw ${index}>`

const KEYS = ['__proto__', 'constructor', 'toString', 'toJSON', 'length', '', 'version', 'type', 'expr']
const VALUES = [
  ...[null, true, false, 0, 1, -1, 0.5, 2 ** 31, 2 ** 32, 2 ** 53 - 1, 1e308, 5e-324],
  ...['', ' ', '\0', '\ud800', '\u202e', 'a'.repeat(5000), '*', '0d', '99999999999d', ...KEYS],
  ...['0000-01-01T00:00:00.000Z', '9999-12-31T23:59:59.999Z', '2030-02-30T00:00:00.000Z'],
  ...[`ed25519:${'00'.repeat(32)}`, `ed25519:${'ff'.repeat(32)}`, `ed25519:${'00'.repeat(64)}`],
  ...[[], {}, [[]], [null], [{}], { toString: 1 }, { toJSON: 1 }, Array(300).fill(0)],
  ...RAW.map((_, index) => marker(index)),
]
const WORDS = [...'()[]{}"\'\\.,:-*&!|<>#%\n\t\0', '\ud800', '9'.repeat(400), '('.repeat(200), ...KEYS]

/** Unbiased, or most edits would fall on the first few places of a sample. */
const pick = fc.noBias(fc.nat())
const among = (items, choice) => items[choice % items.length]

/** Mostly one edit: each further one is likelier to stop the parser at its door. */
function mutants(sample, edit) {
  const one = fc.tuple(pick, pick, pick)
  return fc
    .oneof({ weight: 3, arbitrary: fc.tuple(one) }, { weight: 1, arbitrary: fc.array(one, { maxLength: 4 }) })
    .map((edits) => edits.reduce((value, each) => edit(value, ...each), sample))
}

function editBytes(bytes, place, how, choice) {
  const at = place % (bytes.length + 1)
  const splice = (count, added) =>
    Uint8Array.from([...bytes.subarray(0, at), ...added, ...bytes.subarray(at + count)])
  return among(
    [
      () => splice(1, [bytes[at] ^ (1 << (choice % 8))]),
      () => splice(1, [choice % 256]),
      () => splice(0, [choice % 256]),
      () => splice(1 + (choice % 8), []),
      () => splice(0, bytes.subarray(at, at + (choice % 64))),
      // CBOR's heads for the longest strings, arrays and maps, a tag, a float and an endless array.
      () =>
        splice(1, [among([0x5b, 0x7b, 0x9a, 0x9b, 0xbb, 0xc2, 0xfb, 0x9f], choice), ...Array(8).fill(0xff)]),
      () => bytes.slice(0, at),
    ],
    how,
  )()
}

const editText = (words) => (text, place, how, choice) => {
  const tokens = text.match(/\w+|\s+|./g) ?? []
  const at = place % (tokens.length + 1)
  const [count, added] = among(
    [
      [1, ''],
      [1, among(tokens, choice)],
      [
        0,
        tokens
          .slice(at, at + 1 + (choice % 8))
          .join('')
          .repeat(choice % 5 ? 1 : 70),
      ],
      [0, among(words, choice)],
      [1, among(words, choice)],
      [tokens.length, ''],
    ],
    how,
  )
  return tokens.toSpliced(at, count, added).join('')
}

const isBranch = (value) => typeof value === 'object' && value !== null && !(value instanceof Uint8Array)
const entriesOf = (value) => (value instanceof Map ? [...value] : Object.entries(value))

function rebuild(like, entries) {
  if (like instanceof Map) return new Map(entries)
  return Array.isArray(like) ? entries.map(([, item]) => item) : Object.fromEntries(entries)
}

/** Every entry of a tree, with a function that gives the tree with other entries in its stead. */
function placesIn(value, wrap = (whole) => whole) {
  const entries = isBranch(value) ? entriesOf(value) : []
  return entries.flatMap(([key, item], index) => {
    const put = (...others) => wrap(rebuild(value, entries.toSpliced(index, 1, ...others)))
    return [{ key, item, put }, ...placesIn(item, (changed) => put([key, changed]))]
  })
}

const editTree = (words) => (tree, place, how, choice) => {
  const places = placesIn(tree)
  if (places.length === 0) return among(VALUES, choice)
  const { key, item, put } = among(places, place)
  const nudge = () => {
    if (typeof item === 'string') return editText(words)(item, choice, choice >> 8, choice >> 12)
    if (item instanceof Uint8Array) return editBytes(item, choice, choice >> 8, choice >> 12)
    return typeof item === 'number' ? item + among([1, -1], choice) : [item]
  }
  const other = among(places, choice)
  return among(
    [
      () => put(),
      () => put([key, nudge()]),
      () => put([key, nudge()]),
      () => put([key, among(VALUES, choice)]),
      () => put([key, among(VALUES, choice)]),
      () => put([key, other.item]),
      () => put([key, item], [other.key, other.item]),
      () => put([key, item], [among(KEYS, choice), item]),
      () => put([among(KEYS, choice), item]),
    ],
    how,
  )()
}

export const byteMutants = (bytes) => mutants(bytes, editBytes)

/** `words` are those of the language that the text is in. */
export const textMutants = (text, words = []) => mutants(text, editText([...WORDS, ...words]))

/** Of objects, arrays, maps and bytes. */
export const treeMutants = (tree, words = []) => mutants(tree, editTree([...WORDS, ...words]))

const asJson = (value) => JSON.stringify(value).replace(/"<raw (\d)>"/g, (text, index) => RAW[index] ?? text)

/** Texts that are mostly sound JSON of the wrong shape, and at times no JSON at all. */
export const jsonMutants = (value, words) =>
  fc.oneof(
    { weight: 7, arbitrary: treeMutants(value, words).map(asJson) },
    { weight: 1, arbitrary: textMutants(JSON.stringify(value)) },
  )
