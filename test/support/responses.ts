import { subscribe } from 'node:diagnostics_channel'
import { Readable } from 'node:stream'
import { isDeepStrictEqual } from 'node:util'

// A node never checks its own responses. The suite does: every JSON response of every node that runs in a
// test's process must match the schema that OpenAPI gives for it, and have no field that the schema lacks.

const mismatches = new Set()

/** The path of the first field that parsing has dropped or changed. */
function firstDifference(sent, parsed) {
  const key = Object.keys(sent).find((each) => !isDeepStrictEqual(sent[each], parsed?.[each]))
  return key === undefined || typeof sent[key] !== 'object' || !sent[key]
    ? `${key}`
    : `${key}.${firstDifference(sent[key], parsed?.[key])}`
}

function check(route, schema, text) {
  const sent = JSON.parse(text)
  const { data, error } = schema.safeParse(sent)
  if (error) mismatches.add(`${route}: ${error.message}`)
  else if (!isDeepStrictEqual(data, sent))
    mismatches.add(`${route}: ${firstDifference(sent, data)} is not declared`)
}

function checkLines(route, schema, stream) {
  // A listener for `data` would start the flow before Fastify reads it.
  const { push } = stream
  stream.push = (chunk, ...rest) => {
    for (const line of `${chunk ?? ''}`.split('\n')) if (line) check(route, schema, line)
    return push.call(stream, chunk, ...rest)
  }
}

subscribe('fastify.initialization', ({ fastify }) => {
  fastify.addHook('onSend', ({ method, routeOptions }, reply, payload, done) => {
    const route = `${method} ${routeOptions.url}`
    const content = routeOptions.schema?.responses?.[reply.statusCode]?.content ?? {}
    const [json, lines] = [content['application/json'], content['application/x-ndjson']]
    if (json && !(payload instanceof Readable)) check(route, json.schema, Buffer.from(payload).toString())
    const isJson = `${reply.getHeader('content-type')}`.startsWith('application/json')
    if (lines && !isJson && payload instanceof Readable) checkLines(route, lines.schema, payload)
    done()
  })
})

export function checkResponses() {
  const found = [...mismatches]
  mismatches.clear()
  if (found.length > 0) throw new Error(`responses differ from their declarations:\n${found.join('\n')}`)
}
