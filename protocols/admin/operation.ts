import * as z from 'zod'
import type { AdminRole } from '../roles.ts'

// Each admin operation is declared once, in the file of its domain in this folder. The server
// (`serve` in `daemon/admin/serve.ts`), the client (`client.ts`) and OpenAPI all read that declaration.

/** A sign-in link is traded once for a session, and a session stands in for its token. */
export type CredentialKind = 'link' | 'session'

/** Who may call an operation, and what the audit log keeps of the call. */
export interface AccessPolicy<Field extends string = string> {
  /** Any one of these roles is enough. `owner` is the holder of the node's own `admin.token`. */
  roles: readonly AdminRole[] | 'owner' | 'anyone'
  /** Which of the console's credentials may stand in for a token. By default, a session may. */
  credentials?: readonly CredentialKind[]
  /**
   * Every POST is recorded before it runs, and a GET only if it sets this.
   * - A list names the fields of the request that are recorded too. They must not name a person.
   * - `by_route`: the handler writes its own record, with the actor, in the transaction of its change.
   * - `log_only`: the operation changes nothing and looks at no one person, so it goes only to the node's log.
   */
  recorded?: readonly Field[] | 'by_route' | 'log_only'
}

interface Route extends AccessPolicy {
  method: 'GET' | 'POST'
  /** A segment such as `:id` is a field of `params`. */
  path: string
  summary: string
  params?: z.ZodObject
  query?: z.ZodObject
  body?: z.ZodObject
  /** In bytes. The default is 1 MiB. */
  bodyLimit?: number
  /** For a listing: the field of the request that takes a page's `next`. */
  cursor?: string
  /** The HTTP statuses that come with the declared response. The default is 200 alone. */
  statuses?: readonly number[]
}

// A response schema gives the types and the OpenAPI document. It never checks or changes a response at run time.

export interface JsonOperation extends Route {
  response: z.ZodType
  /** It may take long. A caller who accepts JSON lines may then get `ProgressLine`s in place of the response. */
  reportsProgress?: boolean
}

/** Its response is a stream with one JSON value on each line. */
export interface StreamOperation extends Route {
  lines: z.ZodType
}

/** Its response is a page, a file or other text that is not JSON. */
export interface FileOperation extends Route {
  mediaTypes: readonly string[]
}

export type AdminOperation = JsonOperation | StreamOperation | FileOperation

type InputOf<O, Part extends string> = O extends Record<Part, infer Schema> ? z.input<Schema> : unknown

/** What a caller gives: the fields of the path, the query and the body, in one object. */
export type RequestOf<O> = InputOf<O, 'params'> & InputOf<O, 'query'> & InputOf<O, 'body'> & object
export type ResponseOf<O extends JsonOperation> = z.output<O['response']>
export type LineOf<O extends StreamOperation> = z.output<O['lines']>

type FieldOf<O> = keyof RequestOf<O> & string

/** Declares an operation. The compiler checks that `recorded` and `cursor` name fields of its request. */
export function operation<const O extends AdminOperation>(
  declaration: O & NoInfer<AccessPolicy<FieldOf<O>> & { cursor?: FieldOf<O> }>,
): O {
  return declaration
}

/** The body of every failed request, on the admin API and on the public API. */
export const ErrorResponse = z.object({
  error: z.object({ code: z.string(), message: z.string(), answer: z.enum(['no', 'usage', 'unknown']) }),
})

export const JSON_LINES_TYPE = 'application/x-ndjson'

/** `done` goes back when the work has to start again. `total` is 0 while it is not known. */
export const Progress = z.object({ done: z.number(), total: z.number(), phase: z.string().optional() })
export type Progress = z.infer<typeof Progress>

/**
 * The last line has the operation's response, or what would have been its error. A response that may be too large
 * to hold comes before it instead, in parts of its JSON, and the last line then has no `result`.
 */
export const ProgressLine = z.union([
  Progress.extend({ kind: z.literal('progress') }),
  z.object({ kind: z.literal('part'), text: z.string() }),
  z.object({ kind: z.literal('result'), result: z.unknown().optional() }),
  ErrorResponse.shape.error.extend({ kind: z.literal('failure') }),
])
export type ProgressLine = z.infer<typeof ProgressLine>
