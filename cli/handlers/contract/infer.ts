import { compileBundle } from '../../../contracts/compile.ts'
import { DottedName, Name } from '../../../contracts/documents/value-schemas.ts'
import { RetentionDays, Source } from '../../../contracts/telemetry/read.ts'
import { PulseError } from '../../../protocols/errors.ts'
import { writeBundleFolder } from '../../bundles/folder.ts'
import { createFile } from '../../files/read-write.ts'
import { companionFiles, type DraftSettings, draftEvents, telemetryText } from '../../infer/draft.ts'
import { readSamples } from '../../infer/samples.ts'
import { MAX_NAMES, Survey } from '../../infer/survey.ts'
import { argument } from '../../program/arguments.ts'
import type { CommandHandler } from '../../program/program.ts'

interface InferOptions {
  category: string
  purpose: string
  source?: string[]
  retentionDays: number
  out?: string
  bundle?: string
}

export const infer: CommandHandler<InferOptions, [string[]]> = async (output, options, files) => {
  const { source = ['billing'], out, bundle } = options
  const settings: DraftSettings = {
    category: argument(Name, options.category, '--category'),
    purpose: argument(DottedName, options.purpose, '--purpose'),
    sources: [...new Set(source)].map((each) => argument(Source, each, '--source')),
    retentionDays: argument(RetentionDays, options.retentionDays, '--retention-days'),
  }
  const survey = new Survey()
  for (const file of files) await readSamples(file, (message) => survey.add(message))
  const events = draftEvents(survey, settings)

  const { foreign, surplus } = survey.skipped
  const hidden = survey.events.size - events.length
  if (foreign > 0)
    output.note(
      `Values skipped, since they are no track with an event, identify, page, screen, group or alias: ${foreign}`,
    )
  if (hidden > 0)
    output.note(
      `Event names left out, since they seem to hold a value, which belongs in a property: ${hidden}`,
    )
  if (surplus > 0)
    output.note(`Messages skipped, since a draft has at most ${MAX_NAMES} event types: ${surplus}`)
  if (events.length === 0)
    throw new PulseError('malformed', "there is nothing to draft from; give messages in Segment's format")

  const contract = telemetryText(events, settings)
  const all = new Map([['telemetry.yaml', contract], ...companionFiles(survey, settings)])
  // A draft that does not compile, such as one over a bundle's limits, is not handed out.
  compileBundle(all)
  const fields = events.flatMap((event) => event.fields)
  const counts = {
    messages: survey.messages,
    event_types: events.length,
    fields: fields.length,
    personal_fields: fields.filter(({ personal }) => personal).length,
  }
  if (bundle !== undefined) await writeBundleFolder(bundle, all)
  if (out !== undefined) await createFile(out, contract)
  const path = bundle ?? out
  if (path === undefined) output.result({ ...counts, contract }, contract.trimEnd())
  else output.result({ path, ...counts })
  output.note('Review every "pii: false" before you use the draft: those fields will be stored.')
  return undefined
}
