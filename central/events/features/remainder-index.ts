interface RemainderPurposes {
  /** The purposes under which the remainder's events were collected. */
  under: string[]
  /**
   * The purposes of each definition that needs the remainder. Definitions that compute the same thing share
   * one remainder.
   */
  for: (readonly string[])[]
  /** Set by a merge, which may take consent away and must still delete nothing. */
  isHeld?: true
}

/** A subject's remainders, by the `meaning` of their definitions. */
export type StoredIndex = Record<string, RemainderPurposes>

/**
 * Lists which remainders a subject has, and the consent on which each depends. It is stored with their
 * features, so that ingest never queries a remainder that does not exist, and a revocation needs no bundle to
 * know which to delete.
 */
export class RemainderIndex {
  /** The remainders whose rows are to be deleted. */
  readonly dropped: string[] = []
  isChanged = false

  constructor(readonly stored: StoredIndex = {}) {}

  has(definition: string): boolean {
    return definition in this.stored
  }

  add(definition: string, collectedUnder: readonly string[], neededFor: RemainderPurposes['for']): void {
    const under = [...new Set([...(this.stored[definition]?.under ?? []), ...collectedUnder])]
    this.stored[definition] = { under, for: neededFor }
    this.isChanged = true
  }

  /**
   * Updates the index. `neededFor` returns the purposes of the definitions that still need a remainder, and a
   * remainder that none needs is dropped.
   */
  review(neededFor: (definition: string, entry: RemainderPurposes) => RemainderPurposes['for']): void {
    for (const [definition, entry] of Object.entries(this.stored)) {
      const purposes = neededFor(definition, entry)
      this.isChanged ||= JSON.stringify(purposes) !== JSON.stringify(entry.for)
      entry.for = purposes
      if (purposes.length > 0) continue
      delete this.stored[definition]
      this.dropped.push(definition)
    }
  }

  /** Takes over the index of another subject, whose remainders have been moved here. */
  absorb(other: RemainderIndex): void {
    for (const [definition, entry] of Object.entries(other.stored))
      this.add(definition, entry.under, [...(this.stored[definition]?.for ?? []), ...entry.for])
  }

  /** Keeps the remainders through a lack of consent. A revocation still deletes them. */
  hold(): void {
    for (const entry of Object.values(this.stored)) entry.isHeld = true
  }

  forget(purpose: string): void {
    this.review((_, entry) =>
      entry.under.includes(purpose) ? [] : entry.for.filter((purposes) => !purposes.includes(purpose)),
    )
  }
}
