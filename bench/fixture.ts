/** What takes longer to set up than to measure. Rows that follow one another share it. */
export class Fixture<T extends { stop(): Promise<void> }> {
  #value: T | undefined

  constructor(private readonly start: () => Promise<T>) {}

  async get(): Promise<T> {
    this.#value ??= await this.start()
    return this.#value
  }

  async release(): Promise<void> {
    await this.#value?.stop()
    this.#value = undefined
  }
}
