import { setImmediate } from 'node:timers/promises'
import type { Bundle } from '../../../contracts/bundle.ts'
import { namesOf } from '../../../contracts/evolution/aliases.ts'
import { Identity } from '../../../protocols/telemetry/batch.ts'
import {
  identityCandidatesIn,
  mergeSpans,
  type SensitiveSpan,
  spansByShape,
  spansOfNames,
  spansOfWords,
  spellingsOf,
} from './sensitive-spans.ts'

const PAGE = 500

/**
 * Only these placeholders are ever restored: a tool needs a decision's id, a number may be an amount, and a
 * name may be a campaign's.
 */
const RESTORABLE = /\[(?:decision|number|name)-\d+\]/g

/** Wide letters and invisible characters would hide a word from the patterns, and not from a model. */
const normalised = (text: string): string => text.normalize('NFKC').replace(/\p{Cf}|[^\P{Cc}\s]/gu, '')

/**
 * Replaces personal data with placeholders such as `[person-1]`, which stay the same throughout one
 * conversation.
 */
export class Redactor {
  readonly #placeholders = new Map<string, string>()
  readonly #originals = new Map<string, string>()
  readonly #counts = new Map<string, number>()
  /**
   * The values that have been restored. A tool may echo them inside a longer word, where no pattern would
   * find them.
   */
  readonly #restored = new Set<string>()
  readonly #piiFields: string[]

  constructor(
    /** Says for each name whether it is somebody's identity. */
    private readonly recognise: (names: Identity[]) => Promise<boolean[]>,
    { events }: Bundle,
  ) {
    const fields = [...events.values()].flatMap((type) => type.fields.values())
    this.#piiFields = [...new Set(fields.filter(({ pii }) => pii).flatMap(namesOf))]
  }

  async redact(given: string): Promise<string> {
    const typed = given.toWellFormed()
    const text = normalised(typed)
    const spans = mergeSpans([
      ...spansByShape(text, this.#piiFields),
      ...(await this.#identitiesAmong(identityCandidatesIn(text), text)),
      ...spansOfWords(await this.#alteredIdentitiesIn(typed), 'person', text),
      ...spansOfNames(text),
      ...spansOfWords(this.#restored, 'number', text),
    ])
    let [result, at] = ['', 0]
    for (const { start, end, kind } of spans) {
      result += text.slice(at, start) + this.#placeholderFor(kind, text.slice(start, end))
      at = end
    }
    return result + text.slice(at)
  }

  /** Puts the original values back, for text that stays with central or goes to the caller. */
  restore(text: string): string {
    return text.replace(RESTORABLE, (placeholder) => {
      const original = this.#originals.get(placeholder)
      if (original) this.#restored.add(original)
      return original ?? placeholder
    })
  }

  #placeholderFor(kind: string, original: string): string {
    const known = this.#placeholders.get(original.toLowerCase())
    if (known) return known
    const count = (this.#counts.get(kind) ?? 0) + 1
    const placeholder = `[${kind}-${count}]`
    this.#counts.set(kind, count)
    this.#placeholders.set(original.toLowerCase(), placeholder)
    this.#originals.set(placeholder, original)
    return placeholder
  }

  /**
   * Finds identities that normalisation changes. Many Thai and Persian names, among others, no longer match
   * their identity once they are normalised.
   */
  async #alteredIdentitiesIn(typed: string): Promise<Set<string>> {
    if (normalised(typed) === typed) return new Set()
    const textOf = ({ start, end }: SensitiveSpan): string => typed.slice(start, end)
    const altered = identityCandidatesIn(typed).filter((span) => normalised(textOf(span)) !== textOf(span))
    return new Set((await this.#identitiesAmong(altered, typed)).map((span) => normalised(textOf(span))))
  }

  async #identitiesAmong(candidates: SensitiveSpan[], text: string): Promise<SensitiveSpan[]> {
    const found: SensitiveSpan[] = []
    for (let at = 0; at < candidates.length; at += PAGE) {
      const page = candidates.slice(at, at + PAGE).map((span) => ({
        mark: span,
        names: spellingsOf(text.slice(span.start, span.end)).flatMap((name) =>
          [name, { anonymous_id: name }].flatMap((each) => Identity.safeParse(each).data ?? []),
        ),
      }))
      const asked = [...new Set(page.flatMap(({ names }) => names))]
      const answers = await this.recognise(asked)
      const known = new Set(asked.filter((_, index) => answers[index]))
      for (const { mark: span, names } of page) if (names.some((name) => known.has(name))) found.push(span)
      await setImmediate()
    }
    return found
  }
}
