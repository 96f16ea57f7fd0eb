/** Output must depend on the bundle's id alone, and so not on the order in which its author wrote. */
export function sorted<T>(byName: ReadonlyMap<string, T>): T[] {
  return [...byName.keys()].sort().map((name) => byName.get(name) as T)
}
