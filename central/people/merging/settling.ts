import type { Database } from '../../storage/db/database.ts'
import { table } from '../../storage/db/table.ts'
import type { IdentityClient } from '../identity/callers.ts'
import type { SubjectId } from '../identity/identifiers.ts'
import { merges, mergesFrom } from '../subjects/merges.ts'
import { lockByKeys } from '../subjects/subjects.ts'

const referralProgress = table('referral_progress', { subject: 'integer', reported: 'integer' }, ['subject'])

const PAGE = 100

/**
 * Has identity mapping do its part of every merge that central has committed. No transaction covers both databases,
 * so each merge is marked until this has been done for it.
 */
export async function settleMerges(
  database: Database,
  identities: Pick<IdentityClient<'ingest'>, 'absorb'>,
): Promise<void> {
  for (;;) {
    const page = await database.transaction((tx) =>
      tx.on(merges).selectFrom('merges').selectAll().where('is_settled', '=', 0).limit(PAGE).execute(),
    )
    if (page.length === 0) return
    const absorptions = page.map(({ origin, into_origin, is_guest }) => {
      return { from: origin as SubjectId, into: into_origin as SubjectId, is_guest: is_guest === 1 }
    })
    await identities.absorb(absorptions, 'merge')
    await database.transaction(async (tx) => {
      await lockByKeys(
        tx,
        page.map(({ subject }) => subject),
      )
      // A person who has since been merged again is not locked, and waits for the next page.
      const owners = new Map(page.map(({ origin, subject }) => [origin, subject]))
      const rows = (await mergesFrom(tx, owners.keys())).filter(
        ({ origin, subject }) => owners.get(origin) === subject,
      )
      for (const { former_key, subject } of rows) {
        const reports = await tx.find(referralProgress, ['subject'], [[former_key]])
        await tx.insert(
          referralProgress,
          reports.map((row) => ({ ...row, subject })),
          'add',
        )
      }
      await tx.remove(
        referralProgress,
        ['subject'],
        rows.map(({ former_key }) => [former_key]),
      )
      await tx.update(
        merges,
        rows.map(({ origin }) => ({ origin, is_settled: 1 })),
      )
    })
  }
}
