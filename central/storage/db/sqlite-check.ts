import Sqlite from 'better-sqlite3'
import { damageError, explainDamage } from './damage.ts'

/** Reads every page of a SQLite file from the disk, and throws if one is damaged. */
export function checkEveryPage(file: string): void {
  const reader = new Sqlite(file, { readonly: true })
  try {
    const verdict = `${reader.pragma('quick_check(1)', { simple: true })}`
    if (verdict !== 'ok') throw damageError(file, verdict.split('\n').at(-1) as string)
  } catch (error) {
    throw explainDamage(file, error)
  } finally {
    reader.close()
  }
}
