import {
  type ConsentReport,
  ERASE_SUBJECT,
  EXPORT_SUBJECT,
  GET_CONSENT,
  MERGE_SUBJECTS,
  WITHDRAW_CONSENT,
} from '../../protocols/admin/rights.ts'
import { exportTable } from '../files/export-table.ts'
import { createFile, PRIVATE, prettyJson } from '../files/read-write.ts'
import { adminClient, callWithProgress } from '../network/admin-client.ts'
import { wrongUsage } from '../program/arguments.ts'
import type { AdminOptions } from '../program/options.ts'
import type { CommandHandler } from '../program/program.ts'
import { requireConfirmation } from '../terminal/prompts.ts'

type Naming = AdminOptions & { anonymous?: boolean }
type Asking = Naming & { yes?: boolean }

const named = (id: string, { anonymous }: Naming) => (anonymous ? { anonymous_id: id } : id)

export const exportSubject: CommandHandler<Naming & { out?: string; csv?: boolean }, [string]> = async (
  output,
  options,
  identity,
) => {
  const { out, csv } = options
  if (csv && output.json && !out) throw wrongUsage('--csv and --json cannot both be printed; add --out')
  const held = await callWithProgress(output, options, EXPORT_SUBJECT, { identity: named(identity, options) })
  const { subject_id, receipts, receipts_missing } = held
  const text = csv ? exportTable(held) : prettyJson(held)
  if (out) {
    // Without the mark, Excel does not read a CSV file as UTF-8.
    await createFile(out, csv ? `\uFEFF${text}` : text, PRIVATE)
    output.result({ file: out, subject_id, receipts: csv ? 0 : receipts.length })
  } else output.result(held, text.trimEnd())
  if (!csv && receipts_missing.length > 0)
    output.note(
      `Decisions with no receipt yet: ${receipts_missing.length}. Run pulse audit seal, and export again.`,
    )
}

function describe({ purposes, history }: ConsentReport): string {
  return [
    ...Object.entries(purposes).map(([name, holds]) => `${name}: ${holds ? 'holds' : 'does not hold'}`),
    '',
    ...history.map(
      ({ recorded_at, change, purpose, source, changed_at }) =>
        `${recorded_at}  ${change.padEnd(6)}  ${purpose}, from ${source}, ${changed_at ? `dated ${changed_at}` : 'undated'}`,
    ),
  ].join('\n')
}

export const showConsent: CommandHandler<Naming, [string]> = async (output, options, identity) => {
  const report = await adminClient(options).call(GET_CONSENT, { identity: named(identity, options) })
  output.result(report, describe(report))
}

export const withdraw: CommandHandler<Asking & { purpose?: string[]; all?: boolean }, [string]> = async (
  output,
  options,
  identity,
) => {
  const { purpose: purposes, all, yes } = options
  if (Boolean(purposes) === Boolean(all)) throw wrongUsage('give either --purpose or --all')
  await requireConfirmation(
    `Withdraw ${purposes?.join(', ') ?? 'every purpose'}, and delete what was collected for it?`,
    yes,
  )
  const report = await adminClient(options).call(WITHDRAW_CONSENT, {
    identity: named(identity, options),
    purposes,
  })
  output.result(report, describe(report))
}

export const merge: CommandHandler<Asking, [string, string]> = async (output, options, from, into) => {
  const [one, other] = [JSON.stringify(from), JSON.stringify(into)]
  await requireConfirmation(
    `Merge ${one} into ${other}, and delete the address and profile of ${one}? This cannot be undone.`,
    options.yes,
  )
  const result = await adminClient(options).call(MERGE_SUBJECTS, { from: named(from, options), into })
  output.result(result)
  if (!result.merged) output.note('The two ids named one person already.')
}

export const erase: CommandHandler<Asking & { wait: boolean }, [string]> = async (
  output,
  options,
  identity,
) => {
  await requireConfirmation(`Erase ${JSON.stringify(identity)}? This cannot be undone.`, options.yes)
  const erased = await adminClient(options).call(ERASE_SUBJECT, {
    identity: named(identity, options),
    wait: options.wait,
  })
  output.result(erased)
  if (!erased.found)
    output.note(
      'Central held nothing under that identity. If you expected it to, check the spelling and the case, and give a guest --anonymous.',
    )
}
