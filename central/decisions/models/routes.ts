import type { Bundle } from '../../../contracts/bundle.ts'
import { loadBundle } from '../../../contracts/compile.ts'
import { ArtifactDocument } from '../../../contracts/models/artifact.ts'
import type { Trainable } from '../../../contracts/models/model.ts'
import { modelNamed, trainableNamed } from '../../../contracts/models/names.ts'
import { serve } from '../../../daemon/admin/serve.ts'
import { JsonLines } from '../../../daemon/http/json-lines.ts'
import type { Api } from '../../../daemon/http/server.ts'
import {
  GET_MODEL,
  GET_MODEL_CANDIDATE,
  LIST_MODELS,
  TRAIN_MODEL,
  type TrainingLine,
} from '../../../protocols/admin/models.ts'
import type { Progress } from '../../../protocols/admin/operation.ts'
import { toUtf8 } from '../../../protocols/bytes.ts'
import { idOfBytes } from '../../../protocols/canonical.ts'
import { messageOf, PulseError } from '../../../protocols/errors.ts'
import type { Core } from '../../core.ts'
import { candidatesOf, type Training, trainCandidate } from './candidates.ts'
import { reportOfCandidate } from './report.ts'
import { modelStatusOf } from './status.ts'
import { candidates } from './tables.ts'

type RoutesInit = Training & Pick<Core, 'bundleInForce' | 'clock'> & { onTrained(): void }

function failureOf(error: unknown): TrainingLine {
  const { code, answer } =
    error instanceof PulseError ? error : ({ code: 'incomplete', answer: 'unknown' } as const)
  return { kind: 'failure', code, message: messageOf(error), answer }
}

/** Nobody has signed a draft, so it may not declare a purpose to be granted by default. */
function refuseUnsignedGrants({ key, purposes, learning }: Trainable, draft: Bundle, signed: Bundle): void {
  const presumed = [...purposes, ...learning.targets.flatMap(({ counts }) => counts.purposes)].find(
    (name) => draft.purposes.get(name)?.defaultGranted && !signed.purposes.get(name)?.defaultGranted,
  )
  if (presumed)
    throw new PulseError(
      'unsigned_purpose',
      `${key} needs the purpose ${presumed}, which only this draft grants by default; publish the purpose first`,
    )
}

export function modelRoutes(admin: Api, init: RoutesInit): void {
  const { database, bundleInForce, clock, onTrained } = init

  serve(admin, LIST_MODELS, async ({ query }) => {
    const { id, models } = await bundleInForce(query.channel)
    const statuses = []
    for (const model of models.values())
      statuses.push(await database.transaction((tx) => modelStatusOf(tx, model)))
    return { contract_id: id, models: statuses }
  })

  serve(admin, GET_MODEL, async ({ params, query }) => {
    const model = modelNamed((await bundleInForce(query.channel)).models, params.model)
    return database.transaction((tx) => modelStatusOf(tx, model))
  })

  serve(admin, { ...GET_MODEL_CANDIDATE, response: ArtifactDocument }, async ({ params: { name } }) => {
    const [found] = await database.transaction((tx) =>
      name.includes(':') ? tx.find(candidates, ['id'], [[name]]) : candidatesOf(tx, name),
    )
    if (!found)
      throw new PulseError(
        'not_found',
        `central holds no candidate of ${name}; make one with pulse model train`,
      )
    return JSON.parse(found.document)
  })

  serve(admin, TRAIN_MODEL, async ({ body: { channel, model: name, seed, draft } }, _reply, { signal }) => {
    const texts = draft?.artifacts.map(toUtf8) ?? []
    const signed = await bundleInForce(channel)
    const bundle = draft
      ? loadBundle(draft.bundle, new Map(texts.map((bytes) => [idOfBytes(bytes), bytes])))
      : signed
    const model = trainableNamed(bundle.models, name)
    refuseUnsignedGrants(model, bundle, signed)

    const lines = new JsonLines<TrainingLine>()
    const write = (line: TrainingLine): void => lines.send(line)
    const onProgress = ({ done, total, phase }: Progress): void =>
      write({ kind: 'progress', phase: phase === 'fitting' ? phase : 'reading', done, total })
    onProgress({ done: 0, total: 0 })
    void trainCandidate(init, model, 'request', { bundle, seed, now: clock(), signal, onProgress })
      .then((candidate): TrainingLine => ({ kind: 'candidate', ...reportOfCandidate(candidate) }), failureOf)
      .then((last) => {
        onTrained()
        write(last)
        lines.end()
      })
    return lines
  })
}
