import type { Identity } from '../../protocols/telemetry/batch.ts'
import type { IdentityClients } from './callers.ts'
import type { SubjectId } from './names.ts'

export type { SubjectId }

/** The dispatcher's operations, keyed by what was asked. */
export type IdentityMapping = ReturnType<typeof keyedMapping>

export function keyedMapping({ dispatch }: IdentityClients) {
  return {
    async pseudonymise(people: ReadonlyMap<Identity, false>): Promise<Map<Identity, SubjectId | undefined>> {
      const found = await dispatch.find([...people.keys()])
      return new Map([...people.keys()].map((identity, at) => [identity, found[at]?.subject_id]))
    },
    async resolve(subjects: SubjectId[]): Promise<Map<SubjectId, Identity | undefined>> {
      const found = await dispatch.resolve(subjects)
      return new Map(subjects.map((id, at) => [id, found[at] ?? undefined]))
    },
    async bindKeys(keys: { subject: SubjectId; key: string }[]): Promise<(string | undefined)[]> {
      return (await dispatch.bindKeys(keys)).map((key) => key ?? undefined)
    },
  }
}
