import type { Database } from './database.ts'

/** Opens PostgreSQL if there is a URL, and otherwise the SQLite file. Only the driver in use is loaded. */
export async function openDatabase(
  url: string | undefined,
  file: string,
  { isReader = false, hasThread = false } = {},
): Promise<Database> {
  if (url) return (await import('./postgres.ts')).openPostgres(url, isReader)
  if (hasThread) return (await import('./sqlite-thread.ts')).openSqliteOnThread(file)
  return (await import('./sqlite.ts')).openSqlite(file, isReader)
}
