import { decode, type Token, Tokenizer } from 'cborg'
import { messageOf, PulseError } from './errors.ts'
import { MAX_VALUES } from './parse.ts'

const STRICT = { strict: true, rejectDuplicateMapKeys: true, allowIndefinite: false, allowBigInt: false }

class CountingTokenizer extends Tokenizer {
  #count = 0

  constructor(
    bytes: Uint8Array,
    private readonly maxValues: number,
  ) {
    // `decode` makes the same view by itself. It makes the byte strings in a Buffer decode as plain copies.
    super(new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length), { allowUndefined: true, ...STRICT })
  }

  override next(): Token {
    if (++this.#count > this.maxValues) throw new Error(`the CBOR holds over ${this.maxValues} values`)
    return super.next()
  }
}

/**
 * Decodes untrusted CBOR with cborg. cbor-x is not used, because it also accepts cycles, duplicate keys and
 * huge bignums.
 */
export function decodeCbor(bytes: Uint8Array, { useMaps = false, maxValues = MAX_VALUES } = {}): unknown {
  try {
    return decode(bytes, { ...STRICT, useMaps, tokenizer: new CountingTokenizer(bytes, maxValues) })
  } catch (error) {
    throw new PulseError('malformed', messageOf(error))
  }
}
