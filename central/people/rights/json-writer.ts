/** Some members of the object at a path, or some items of the list there, as JSON without the brackets. */
export interface Fragment {
  path: string[]
  isList?: boolean
  text: string
}

/** Turns fragments into the text of one JSON object, after its opening brace. All those under one path must follow one another. */
export class JsonWriter {
  /** The names of the objects that are open. The last may be that of a list. */
  readonly #path: string[] = []
  #isInList = false
  #isEmpty = true

  write({ path, isList = false, text }: Fragment): string {
    const shared = this.#path.findIndex((name, depth) => name !== path[depth])
    let output = this.#closeTo(shared < 0 ? this.#path.length : shared)
    for (const name of path.slice(this.#path.length)) {
      this.#isInList = this.#path.push(name) === path.length && isList
      output += `${this.#isEmpty ? '' : ','}${JSON.stringify(name)}:${this.#isInList ? '[' : '{'}`
      this.#isEmpty = true
    }
    if (text === '') return output
    if (!this.#isEmpty) output += ','
    this.#isEmpty = false
    return output + text
  }

  end(): string {
    return `${this.#closeTo(0)}}`
  }

  #closeTo(depth: number): string {
    let output = ''
    while (this.#path.length > depth) {
      output += this.#isInList ? ']' : '}'
      this.#path.pop()
      this.#isInList = this.#isEmpty = false
    }
    return output
  }
}

export const membersOf = (path: string[], value: object): Fragment => ({
  path,
  text: JSON.stringify(value).slice(1, -1),
})

export const itemsOf = (path: string[], values: unknown[]): Fragment => ({
  ...membersOf(path, values),
  isList: true,
})
