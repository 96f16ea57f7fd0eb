import type { Libp2p } from '@libp2p/interface'
import { pause } from '../protocols/time.ts'

export const mean = (values: number[]): number => values.reduce((sum, each) => sum + each) / values.length

/** Counts the messages, answers included, that nodes send in some protocols. */
export class Traffic {
  readonly #sent = new Map<Libp2p, number>()
  #total = 0

  constructor(private readonly protocols: RegExp) {}

  watch(node: Libp2p): void {
    node.use((stream, connection, next) => {
      const send = stream.send.bind(stream)
      if (this.protocols.test(stream.protocol)) {
        stream.send = (data) => {
          this.#total++
          this.#sent.set(node, (this.#sent.get(node) ?? 0) + 1)
          return send(data)
        }
      }
      next(stream, connection)
    })
  }

  /** Gives a function that reports what the nodes have sent since this call. */
  since(nodes: Libp2p[]): (label: string) => Record<string, number> {
    const before = new Map(this.#sent)
    return (label) => {
      const sent = nodes.map((node) => (this.#sent.get(node) ?? 0) - (before.get(node) ?? 0))
      return { [`${label}_mean`]: mean(sent), [`${label}_max`]: Math.max(...sent) }
    }
  }

  /** Resolves once nothing has been sent for `span`, or after `limit`. */
  async quiet(span: number, limit: number): Promise<void> {
    const end = performance.now() + limit
    for (let before = -1; before !== this.#total && performance.now() < end; ) {
      before = this.#total
      await pause(span)
    }
  }
}
