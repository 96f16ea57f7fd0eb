import type { ReportProblem } from '../../policy/catalog.ts'
import type { SourceNode } from '../documents/source-node.ts'
import type { Ban } from './phrases.ts'
import type { MessagePartName, MessageParts, TemplateNode, ValuePath } from './tree.ts'

export interface Locale {
  parts: MessageParts<TemplateNode[]>
  /** The locale's string `key_idea`, if it has one. */
  keyIdea: string | undefined
  /**
   * Reports at `excerpt` if the part or one of the locale's strings contains it, and otherwise at the start of the
   * part.
   */
  reportAt(part: MessagePartName, excerpt?: string): ReportProblem
}

/** The words of a message, in each of its languages. */
export interface Template {
  id: string
  version: string
  action: string
  medium: 'email' | 'push' | 'in_app'
  /** Whether the template is an email that depends on consent, and so must have an unsubscribe link. */
  isMarketing: boolean
  /** The subject's values that the template may read. */
  subjectFields: readonly string[]
  /** The profile values that the template reads. Only these are fetched when it is sent. */
  profileFields: readonly string[]
  /** The names, such as `profile.city`, that leave a gap in the message to someone who has no such value. */
  unguardedProfile: readonly string[]
  /** The countries that the message may be sent to. If this is undefined, it may be sent anywhere. */
  countries: readonly string[] | undefined
  defaultLocale: string
  /** The locales by their language tags. */
  locales: ReadonlyMap<string, Locale>
  /** The parameters that the template cannot be rendered without. */
  needs: readonly ValuePath[]
  /** The phrases that neither the template nor a rule's parameters for it may contain. */
  bans: Ban[]
  /** The patterns that the template was checked against: its own, and those of the rules that name it. */
  patterns: Set<string>
  /** The questions for the signers, about what only a person can judge. */
  questions: Set<string>
  node: SourceNode
}

export function partsIn({ parts }: Locale): [MessagePartName, TemplateNode[]][] {
  return Object.entries(parts) as [MessagePartName, TemplateNode[]][]
}

export function bodiesIn(locale: Locale): [MessagePartName, TemplateNode[]][] {
  return partsIn(locale).filter(([part]) => part !== 'subject')
}
