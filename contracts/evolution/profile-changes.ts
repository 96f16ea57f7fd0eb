import type { Bundle } from '../bundle.ts'
import type { SourceNode } from '../documents/source-node.ts'
import type { ChangeRecorder } from './change.ts'
import { SCRUB_DAYS } from './stored-form.ts'

const nodeOf = ({ nodes }: Bundle, name: string): SourceNode => nodes.telemetry.at('profile').at(name)

/** Compares the profiles. Each value is personal data, so the signers review every new one. */
export function diffProfile(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const about = (name: string): ChangeRecorder => recorder.about(`profile.${name}`, nodeOf(next, name))
  for (const { name, purpose } of next.profile.values()) {
    if (old.profile.has(name))
      about(name).reviewKeys('semantic', nodeOf(old, name), [
        'purpose',
        'type',
        'max_length',
        'from',
        'description',
      ])
    else about(name).review('additive', 'added', `is new, and keeps a personal value for ${purpose}`)
  }
  const consequence = `is removed; everybody's value is deleted after ${SCRUB_DAYS} days`
  for (const name of old.profile.keys())
    if (!next.profile.has(name)) about(name).review('breaking', 'removed', consequence)
}
