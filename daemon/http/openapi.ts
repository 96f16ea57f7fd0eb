import { type FastifySchema, fastify, type RouteOptions } from 'fastify'
import * as z from 'zod'
import { ErrorResponse } from '../../protocols/admin/operation.ts'
import type { Schema } from '../../protocols/parse.ts'
import { SIGNATURE_HEADER } from '../../protocols/telemetry/message.ts'
import type { Api } from './server.ts'

export interface DocumentedResponse {
  description: string
  /** By media type. */
  content: Record<string, { schema: Schema }>
}

declare module 'fastify' {
  interface FastifySchema {
    /** A signed body. The handler parses it, after it has checked the signature over its bytes. */
    signedBody?: Schema
    /** By HTTP status, for OpenAPI alone. Fastify's own `response` would also filter what is sent. */
    responses?: Record<number, DocumentedResponse>
  }
}

export function jsonResponse(description: string, schema: Schema): DocumentedResponse {
  return { description, content: { 'application/json': { schema } } }
}

export function textResponse(description: string, ...mediaTypes: string[]): DocumentedResponse {
  return {
    description,
    content: Object.fromEntries(mediaTypes.map((type) => [type, { schema: z.string() }])),
  }
}

type Route = Pick<RouteOptions, 'method' | 'url' | 'schema'>

function documented(schema: FastifySchema = {}): FastifySchema & { 'x-roles': unknown } {
  const { signedBody, body = signedBody, responses, roles, ...rest } = schema
  return {
    ...rest,
    body,
    response: { ...responses, default: jsonResponse('The request failed.', ErrorResponse) },
    security: roles && roles !== 'anyone' ? [{ token: [] }] : signedBody ? [{ signature: [] }] : [],
    'x-roles': roles,
  }
}

/**
 * Few nodes are ever asked for the document, so its libraries load only then. The plugin sees only the routes
 * that are added after it, so it is given copies of them, on a server that never listens.
 */
async function describe(routes: Route[], title: string, url: string): Promise<object> {
  const [{ default: swagger }, { jsonSchemaTransform, jsonSchemaTransformObject, validatorCompiler }] =
    await Promise.all([import('@fastify/swagger'), import('fastify-type-provider-zod')])
  const copy = fastify({ exposeHeadRoutes: false }).setValidatorCompiler(validatorCompiler)
  await copy.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title, version: '1' },
      servers: [{ url }],
      components: {
        securitySchemes: {
          token: { type: 'http', scheme: 'bearer' },
          signature: { type: 'apiKey', in: 'header', name: SIGNATURE_HEADER },
        },
      },
    },
    // The path of `url` belongs to a proxy in front, and is no part of any route.
    stripBasePath: false,
    exposeHeadRoutes: true,
    transform: (route) => jsonSchemaTransform({ ...route, schema: documented(route.schema) }),
    transformObject: jsonSchemaTransformObject,
  })
  for (const route of routes) copy.route({ ...route, handler: () => {} })
  await copy.ready()
  return copy.swagger()
}

/** Serves the OpenAPI document of every route that is added after this call. */
export function serveOpenApi(
  api: Api,
  { title, url = '/', roles }: { title: string; url?: string } & Pick<FastifySchema, 'roles'>,
): void {
  const routes: Route[] = []
  api.addHook('onRoute', ({ method, url, schema }) => void routes.push({ method, url, schema }))
  let document: Promise<object> | undefined
  const responses = { 200: jsonResponse('An OpenAPI 3.1 document.', z.looseObject({ openapi: z.string() })) }
  api.get('/api/openapi.json', { schema: { summary: 'This document', roles, responses } }, () => {
    document ??= describe(routes, title, url)
    return document
  })
}
