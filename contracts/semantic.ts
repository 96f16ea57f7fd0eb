import * as z from 'zod'
import { Catalog } from '../policy/catalog.ts'
import { NUMBER, type Type } from '../policy/types.ts'
import { idOf } from '../protocols/canonical.ts'
import { type Aggregation, aggregationOf, type Summand } from './aggregation.ts'
import type { Place } from './place.ts'
import type { Purpose } from './purposes.ts'
import type { EventType } from './telemetry.ts'
import { DottedName, Duration, HEADER, List, Mapping, Prose } from './vocabulary.ts'

export interface Metric extends Aggregation {
  /** Name and version: `spend_cents@v1`. */
  key: string
  version: number
  type: Type
  /** Changes when the value would, and not when the description does. */
  fingerprint: string
  /** Its own and those of its source events. Without consent to all of them it is unknown. */
  purposes: readonly string[]
  events: readonly string[]
  windowMs: number | undefined
}

const Window = z
  .string()
  .regex(/^rolling_\d+[smhdw]$/, 'expected a window such as rolling_24h or rolling_30d')
  .transform((text) => text.slice('rolling_'.length))
  .pipe(Duration)

const METRIC = {
  type: z.string(),
  description: Prose,
  sources: List.min(1, 'name at least one event'),
  aggregation: z.string(),
  window: Window.optional(),
  consent_required: z.string(),
  version: z.int().positive().default(1),
  unit: Prose,
  notes: Prose,
}

const UNSUPPORTED = [
  'formula',
  'depends_on',
  'filter',
  'dimensions',
  'available_from',
  'sampled',
  'derivation',
]

const SUPPORTED = {
  type: ['count_per_subject', 'money_per_subject', 'float_per_subject'],
  aggregation: ['count()', 'sum()'],
}

interface Known {
  purposes: Catalog<Purpose>
  events: Catalog<EventType>
}

/** The metrics by name. */
export function readMetrics(document: Place, known: Known): Catalog<Metric> {
  const metrics = new Catalog<Metric>('metric')
  if (!document.read({ ...HEADER, metrics: Mapping }, ['dimensions', 'cohorts']).metrics)
    metrics.markIncomplete()
  for (const [name, place] of document.at('metrics').entries(DottedName)) {
    metrics.define(name, readMetric(name, place, known))
  }
  return metrics
}

function readMetric(name: string, place: Place, known: Known): Metric | undefined {
  if (place.at('formula').value !== undefined) {
    place.at('formula').reportAt('key')('unsupported', 'formulas are not supported; use count() or sum()')
    return undefined
  }
  const metric = place.read(METRIC, UNSUPPORTED)
  for (const key of ['type', 'aggregation'] as const) {
    const value = metric[key]
    if (value === undefined || SUPPORTED[key].includes(value)) continue
    place
      .at(key)
      .report('unsupported', `the ${key} "${value}" is not supported; use ${SUPPORTED[key].join(' or ')}`)
  }
  const purposes = new Set([place.at('consent_required').resolve(known.purposes)?.name ?? ''])
  const summands = new Map<string, Summand>()
  for (const source of place.at('sources').items()) {
    const field = metric.aggregation === 'sum()' ? z.string() : z.string().optional()
    source.read({ event: z.string(), field }, ['filter'])
    const event = source.at('event').resolve(known.events)
    if (!event) continue
    if (summands.has(event.name)) source.at('event').report('duplicate', `${event.name} is a source already`)
    purposes.add(event.purpose)
    summands.set(event.name, readSummand(source, event, metric.aggregation))
  }

  const { version, window: windowMs } = metric
  if (version === undefined) return undefined
  const events = [...summands.keys()].sort()
  const sources = events.map((event) => summands.get(event) as Summand)
  if (new Set(sources.flatMap(({ field }) => (field ? [field.unitMs] : []))).size > 1) {
    place.at('sources').report('type', 'these fields are in different units, so their sum has no meaning')
  }
  const definition = { purposes: [...purposes].sort(), events, windowMs }
  const fingerprint = idOf({ ...definition, sources }).slice(3, 19)
  return {
    key: `${name}@v${version}`,
    version,
    type: NUMBER,
    fingerprint,
    ...definition,
    ...aggregationOf(sources),
  }
}

function readSummand(source: Place, event: EventType, aggregation: string | undefined): Summand {
  if (event.sampleRate < 1) {
    const message = `${event.name} is sampled, so a metric for each subject would be wrong for most of them`
    source.at('event').report('sampled_source', message)
  }
  const { report } = source.at('field')
  const field = source.at('field').resolve(event.fields)
  if (field?.pii)
    report('reads_pii', `a metric cannot read "${field.name}": it is marked pii and never arrives`)
  else if (field && aggregation === 'count()')
    report('invalid_value', 'count() takes no field; remove it, or use sum()')
  else if (field && aggregation === 'sum()') {
    const { name, type } = field
    const unitMs = type.inRules?.kind === 'duration' ? type.inRules.unitMs : undefined
    if (type.number) return { event: event.name, field: { name, kind: type.number.kind, unitMs } }
    report('type', `sum() needs a number, and "${name}" is not one`)
  }
  return { event: event.name }
}
