import type { Bundle } from '../bundle.ts'
import type { SourceNode } from '../documents/source-node.ts'
import type { ChangeRecorder } from './change.ts'

const TERMS = [
  'description',
  'legal_basis',
  'default_granted',
  'required_for_product',
  'data_categories',
  'external_names',
]

const nodeOf = ({ nodes }: Bundle, name: string): SourceNode => nodes.purposes.at('purposes').at(name)

/**
 * Compares the purposes. People gave their consent under a purpose's name, so a purpose cannot be renamed and has no
 * aliases.
 */
export function diffPurposes(old: Bundle, next: Bundle, recorder: ChangeRecorder): void {
  const about = (name: string): ChangeRecorder => recorder.about(`purpose ${name}`, nodeOf(next, name))
  for (const name of next.purposes.keys()) {
    if (old.purposes.has(name)) about(name).reviewKeys('semantic', nodeOf(old, name), TERMS)
    else about(name).allow('additive', 'added', 'is new')
  }
  for (const name of old.purposes.keys())
    if (!next.purposes.has(name))
      about(name).review(
        'breaking',
        'removed',
        'is removed; consent to it does not carry over to another purpose',
      )
}
