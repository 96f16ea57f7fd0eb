import { readFileSync } from 'node:fs'
import { expect, it } from 'vitest'
import { command, desk } from '../support/commands.ts'
import { Federation } from '../support/federation.ts'
import { SIGNERS } from '../support/records.ts'
import { scratch } from '../support/scratch.ts'
import { documented } from '../support/templates.ts'

const folder = (from = '', to = '') =>
  scratch(Object.fromEntries([...documented()].map(([name, text]) => [name, text.replace(from, to)])))
const dir = folder()
const preview = (line) => command(['template', 'preview', dir, ...line.split(' ')])

it('previews a template with the given values', async () => {
  const { json } = await preview(
    'welcome --param name=<Ada> --subject plan=pro --locale de --now 2030-01-01T00:00:00Z',
  )
  expect(json).toMatchObject({ locale: 'de', subject: 'Willkommen, <Ada>' })
  expect(json.text).toContain('Ihr Tarif ist pro. Das Angebot endet am 8. Januar 2030.')
  expect(json.html).toContain('Willkommen, &#60;Ada&#62;')
  expect(json.review).toHaveLength(4)
})

it.each([
  ['welcom', 2, 'did you mean "welcome"'],
  ['welcome --subject plam=pro', 2, 'did you mean "plan"'],
  ['welcome --param name', 2, 'name=value'],
  ['welcome', 1, 'params.name, which has no value'],
])('refuses to preview %s', async (line, code, message) => {
  expect(await preview(line)).toMatchObject({ code, stderr: expect.stringContaining(message) })
})

it("puts a template before the signers, from a channel's first bundle on, and never one that breaks a guardrail", async () => {
  const federation = await Federation.found({ isLive: true })
  const { run, enact, sign, path } = desk(federation, await federation.edge('a', { founds: true }))
  const propose = (bundle) => `channel propose pulse/main --bundle ${bundle}`
  const question = /REVIEW: template welcome needs judgement: Does each claim of a threat cite a source/

  const first = await run(`${propose(dir)} --out @p.json`)
  expect(first.stderr).toMatch(question)
  const { stderr: review } = await sign('p.json', SIGNERS)
  expect(review).toMatch(question)
  expect(review).toMatch(/Adds guardrail eu:.*Adds template welcome:.*Willkommen/s)
  expect((await run('publish @p.json')).code).toBe(0)
  await run(`contract get ${first.json.current_contract} --out @got`)
  expect(readFileSync(path('got/templates/welcome.yaml'), 'utf8')).toContain('Willkommen')

  expect((await enact('channel renew pulse/main --reason time', SIGNERS)).review).not.toContain('REVIEW')
  const broken = await run(`${propose(folder('Delivery is', 'Climate neutral delivery is'))} --out @q.json`)
  expect(broken).toMatchObject({ code: 1, stderr: expect.stringContaining('forbidden by the guardrail eu') })
  const changed = await enact(propose(folder('Willkommen', 'Hallo')), SIGNERS)
  expect(changed.review).toMatch(question)
  expect(changed.review).toMatch(/Changes template welcome:.*\+ +title: Hallo/s)
})
