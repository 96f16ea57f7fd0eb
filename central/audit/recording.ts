import type { Problem } from '../../daemon/role.ts'
import { PulseError } from '../../protocols/errors.ts'

/** What must leave an audit record waits while the log may not grow. */
export function requireRecording({ blocker }: { blocker(): Problem | undefined }): void {
  const blocked = blocker()
  if (blocked)
    throw new PulseError(blocked.code, `central cannot record that now: ${blocked.message}`, 'unknown')
}
