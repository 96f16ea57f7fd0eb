import { PassThrough } from 'node:stream'

export { JSON_LINES_TYPE } from '../../protocols/admin/operation.ts'

export const toJsonLine = (value: unknown): string => `${JSON.stringify(value)}\n`

/** A response to which a handler writes one JSON value on each line, as things happen. */
export class JsonLines<Line> extends PassThrough {
  send(line: Line): void {
    this.write(toJsonLine(line))
  }
}
