import { messageOf, PulseError, remoteCode } from '../errors.ts'
import {
  type AdminOperation,
  ErrorResponse,
  JSON_LINES_TYPE,
  type JsonOperation,
  type LineOf,
  type Progress,
  type ProgressLine,
  type RequestOf,
  type ResponseOf,
  type StreamOperation,
} from './operation.ts'

/** Refuses a field that the operation does not have, also in a variable or a spread, where TypeScript would not. */
export type ExactRequest<O, Given> = Given & Record<Exclude<keyof Given, keyof RequestOf<O>>, never>

/** The request may be left out if it has no required field. */
export type RequestArguments<O, Given, Options> =
  Record<never, never> extends RequestOf<O>
    ? [request?: ExactRequest<O, Given>, options?: Options]
    : [request: ExactRequest<O, Given>, options?: Options]

export interface CallOptions {
  /** Aborting closes the connection, which makes the node drop the work. */
  signal?: AbortSignal
  /** For an operation that reports progress. With this, `call` has no time limit. */
  onProgress?(progress: Progress): void
}

type PagedOperation = JsonOperation & { cursor: string }

export interface AdminClientInit {
  /** Gives the node's admin URL and the bearer token. It is called for each request. */
  locate(): Promise<{ url: string; token: string }>
  /** Lets a program reword a failure, or react to it. `status` is set if an HTTP response came. */
  onFailure?(error: PulseError, status?: number): PulseError
  /** In milliseconds. It does not apply to streams. */
  timeout?: number
  /** The most characters in one line of a stream. */
  maxLineLength?: number
}

/** The fields that the path does not take go into the query of a GET, or the body of a POST. */
function encode(
  { method, path, params }: AdminOperation,
  request: object,
): { target: string; body?: string } {
  const fields = new Map(Object.entries(request).filter(([, value]) => value !== undefined))
  let target = path
  for (const name of Object.keys(params?.shape ?? {})) {
    target = target.replace(`:${name}`, encodeURIComponent(fields.get(name)))
    fields.delete(name)
  }
  if (method === 'POST') return { target, body: JSON.stringify(Object.fromEntries(fields)) }
  // An empty value is sent, and the node refuses it. Dropping it would widen a filter to everything.
  return { target: fields.size > 0 ? `${target}?${new URLSearchParams([...fields])}` : target }
}

/** Calls a node's admin API, for the commands and for the console. Every failure is a `PulseError`. */
export class AdminClient {
  constructor(private readonly init: AdminClientInit) {}

  call<O extends JsonOperation, Given extends RequestOf<O> = RequestOf<O>>(
    operation: O,
    ...rest: RequestArguments<O, Given, CallOptions>
  ): Promise<ResponseOf<O>>
  async call(
    operation: JsonOperation,
    request: object = {},
    { signal, onProgress }: CallOptions = {},
  ): Promise<unknown> {
    const { timeout } = this.init
    try {
      const deadline = timeout === undefined || onProgress ? undefined : AbortSignal.timeout(timeout)
      const accept = onProgress && `application/json, ${JSON_LINES_TYPE}`
      const response = await this.#send(operation, request, signal ?? deadline, accept)
      if (!response.headers.get('content-type')?.startsWith(JSON_LINES_TYPE)) return await response.json()
      let parts = ''
      for await (const line of this.#lines(operation, response) as AsyncGenerator<ProgressLine>) {
        if (line.kind === 'result') return parts ? JSON.parse(parts) : line.result
        if (line.kind === 'progress') onProgress?.(line)
        else if (line.kind === 'part') parts += line.text
        else {
          const failure = new PulseError(remoteCode(line.code), line.message, line.answer)
          throw this.init.onFailure?.(failure, response.status) ?? failure
        }
      }
      throw new Error('the answer ends early')
    } catch (error) {
      throw this.#failure(error)
    }
  }

  /** Yields every page of a listing. */
  pages<O extends PagedOperation, Given extends RequestOf<O> = RequestOf<O>>(
    operation: O,
    ...rest: RequestArguments<O, Given, CallOptions>
  ): AsyncGenerator<ResponseOf<O>, void>
  async *pages(
    operation: PagedOperation,
    request: object = {},
    options?: CallOptions,
  ): AsyncGenerator<unknown> {
    let next: unknown
    do {
      const page = await this.call(operation, { ...request, [operation.cursor]: next } as object, options)
      yield page
      next = (page as { next: unknown }).next ?? undefined
    } while (next !== undefined)
  }

  /** Yields each line of a stream, for as long as the node sends them. */
  stream<O extends StreamOperation, Given extends RequestOf<O> = RequestOf<O>>(
    operation: O,
    ...rest: RequestArguments<O, Given, CallOptions>
  ): AsyncGenerator<LineOf<O>, void>
  async *stream(
    operation: StreamOperation,
    request: object = {},
    { signal }: CallOptions = {},
  ): AsyncGenerator<unknown> {
    try {
      yield* this.#lines(operation, await this.#send(operation, request, signal))
    } catch (error) {
      throw this.#failure(error)
    }
  }

  async *#lines(operation: AdminOperation, { body }: Response): AsyncGenerator<unknown> {
    const { maxLineLength = Infinity } = this.init
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader()
    try {
      let unfinished = ''
      for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
        const [first = '', ...others] = chunk.value.split('\n')
        const lines = [unfinished + first, ...others]
        unfinished = lines.pop() ?? ''
        // An empty line is a heartbeat.
        for (const line of lines) if (line) yield JSON.parse(line)
        if (unfinished.length > maxLineLength)
          throw new PulseError(
            'too_large',
            `${operation.path} has a line of over ${maxLineLength} characters`,
          )
      }
      if (unfinished) yield JSON.parse(unfinished)
    } finally {
      // Closing the connection tells the node to stop. A stream that has failed cannot be cancelled.
      await reader?.cancel().catch(() => {})
    }
  }

  async #send(
    operation: AdminOperation,
    request: object,
    signal: AbortSignal | undefined,
    accept?: string,
  ): Promise<Response> {
    const { url, token } = await this.init.locate()
    const { target, body } = encode(operation, request)
    const response = await fetch(url.replace(/\/$/, '') + target, {
      method: operation.method,
      headers: {
        authorization: `Bearer ${token}`,
        ...(accept && { accept }),
        ...(body && { 'content-type': 'application/json' }),
      },
      body,
      redirect: 'error',
      signal,
    })
    if (response.ok) return response
    // A proxy in between has error pages of its own.
    const { error } = ErrorResponse.safeParse(await response.json().catch(() => null)).data ?? {}
    const failure = error
      ? new PulseError(remoteCode(error.code), error.message, error.answer)
      : new PulseError(
          'unreachable',
          `${url} answered HTTP ${response.status}, and not as a node does; check the URL, and any proxy before the node`,
          'unknown',
        )
    throw this.init.onFailure?.(failure, response.status) ?? failure
  }

  #failure(error: unknown): PulseError {
    if (error instanceof PulseError) return error
    const message = `the node did not answer: ${messageOf((error as Error).cause ?? error)}`
    const failure = new PulseError('unreachable', message, 'unknown')
    return this.init.onFailure?.(failure) ?? failure
  }
}
