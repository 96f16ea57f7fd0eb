import * as z from 'zod'
import type { Bundle } from '../../../../contracts/bundle.ts'
import type { CheckedDraft } from '../../../../protocols/admin/llm.ts'
import type { Actor, AdminRole } from '../../../../protocols/roles.ts'
import type { Core } from '../../../core.ts'
import type { PopulationQuestion } from '../../../events/features/people-pages.ts'
import type { Redactor } from '../redactor.ts'

export interface ToolContext {
  core: Core
  bundle: Bundle
  now: number
  signal: AbortSignal
  actor: Actor
  redactor: Redactor
  ask<Asked, Answer>(question: PopulationQuestion<Asked, Answer>, asked: NoInfer<Asked>): Promise<Answer>
  /** Hands a draft to the caller. */
  offer(draft: CheckedDraft): void
}

export interface LlmTool<Input extends z.ZodObject = z.ZodObject> {
  name: string
  description: string
  /** A caller needs one of these roles for the model to be offered the tool. */
  roles: readonly AdminRole[]
  input: Input
  /**
   * The result goes to the provider unchanged. The message of a `PulseError` goes there too, after redaction.
   */
  run(input: z.output<Input>, context: ToolContext): Promise<object>
}

export const tool = <Input extends z.ZodObject>(definition: LlmTool<Input>): LlmTool => definition

export const Name = z.string().max(200)
export const Yaml = z.string().max(20_000)
