// The process that checks a large file for `SqliteFileMonitor`. A thread would not do, since nothing can stop one
// that is inside SQLite. It prints the damage that it finds, and exits with 0 if it has reached a verdict.

import { messageOf } from '../../../protocols/errors.ts'
import { isDamage } from './damage.ts'
import { checkEveryPage } from './sqlite-check.ts'

try {
  checkEveryPage(process.argv[2] as string)
} catch (error) {
  if (isDamage(error)) process.stdout.write(messageOf(error))
  else {
    process.stderr.write(messageOf(error))
    process.exitCode = 1
  }
}
