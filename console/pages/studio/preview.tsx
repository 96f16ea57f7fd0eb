import { NativeSelect, SimpleGrid, TextInput } from '@mantine/core'
import { type ReactNode, useState } from 'react'
import type { Bundle } from '../../../contracts/bundle.ts'
import { type SampleValues, sampleMessage } from '../../../contracts/templates/sample.ts'
import type { Template } from '../../../contracts/templates/template.ts'
import { Failure } from '../../parts/loaded.tsx'
import { Facts, Notice, Pair, Panel } from '../../parts/page.tsx'
import { Well } from '../../parts/values.tsx'

const pairsIn = (text: string): string[] => text.split(';').flatMap((pair) => pair.trim() || [])

function Message({
  bundle,
  template,
  sample,
}: {
  bundle: Bundle
  template: Template
  sample: SampleValues
}): ReactNode {
  try {
    const { subject, text, html } = sampleMessage(bundle, template, sample)
    return (
      <>
        <Facts of={{ Subject: subject }} />
        <Pair>
          {/* With an empty sandbox it runs nothing, and the page's policy keeps it from loading anything. */}
          {html && <iframe className="preview" title="The message as HTML" sandbox="" srcDoc={html} />}
          {text && <Well>{text}</Well>}
        </Pair>
      </>
    )
  } catch (error) {
    return <Failure error={error as Error} />
  }
}

export function Preview({ template, bundle }: { template: Template; bundle: Bundle }): ReactNode {
  const [locale, setLocale] = useState(template.defaultLocale)
  const [params, setParams] = useState(template.needs.map((path) => `${path.at(-1)}=sample`).join('; '))
  const [subject, setSubject] = useState('')
  const [profile, setProfile] = useState('')
  const sample = {
    param: pairsIn(params),
    subject: pairsIn(subject),
    profile: pairsIn(profile),
    locale,
    now: Date.now(),
  }
  return (
    <Panel title="Preview" lead="With values of your choosing. Images and inline styles are left out.">
      <SimpleGrid cols={{ base: 1, sm: 3 }}>
        <NativeSelect
          label="Language"
          data={[...template.locales.keys()]}
          value={locale}
          onChange={({ target }) => setLocale(target.value)}
        />
        <TextInput
          label="Parameters"
          placeholder="name=value; name=value"
          value={params}
          onChange={({ target }) => setParams(target.value)}
        />
        <TextInput
          label="The person's dimensions"
          placeholder="name=value; name=value"
          value={subject}
          onChange={({ target }) => setSubject(target.value)}
        />
        {template.profileFields.length > 0 && (
          <TextInput
            label="The person's profile"
            placeholder={template.profileFields.map((name) => `${name}=value`).join('; ')}
            value={profile}
            onChange={({ target }) => setProfile(target.value)}
          />
        )}
      </SimpleGrid>
      <Message bundle={bundle} template={template} sample={sample} />
      {template.questions.size > 0 && (
        <Notice tone="info">{['The signers will be asked:', ...template.questions].join('\n')}</Notice>
      )}
    </Panel>
  )
}
