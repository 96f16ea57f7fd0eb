import type { Bundle } from '../../../contracts/bundle.ts'
import { membersAmong } from '../../actions/cohorts/membership.ts'
import type { SubjectId } from '../../people/identity/identifiers.ts'
import { countSubjects, lockPage } from '../../people/subjects/subjects.ts'
import { streamedQuestion } from '../../storage/questions/question.ts'

const PAGE = 500

export interface MembersInput {
  bundle: Bundle
  cohort: string
  purpose: string | undefined
  now: number
}

interface MembersPiece {
  members: SubjectId[]
  /** How many subjects have been looked at, and the key after which the rest are. */
  done: number
  next: number | undefined
}

export const FIND_MEMBERS = streamedQuestion<MembersInput, MembersPiece>(
  'cohort members',
  async function* ({ tx, progress }, input, last) {
    const total = await countSubjects(tx)
    for (let { done, next } = last ?? { done: 0, next: 0 }; next !== undefined; ) {
      progress(Math.min(done, total), total)
      const page: Awaited<ReturnType<typeof lockPage>> = await lockPage(tx, next, PAGE)
      const members = (await membersAmong(tx, page.subjects, input)).map(({ of }) => of.id)
      done += page.subjects.length
      next = page.next
      if (members.length > 0) yield { members, done, next }
    }
  },
)
