import type { ReactNode } from 'react'
import { useRoute } from 'wouter'
import { useViewer } from '../../node/caller.ts'
import { Page, Views } from '../../parts/page.tsx'
import { RecordView } from './record.tsx'
import { Searching } from './search.tsx'
import { SubjectView } from './timeline.tsx'
import { WhyNot } from './why.tsx'

export default function AuditExplorer(): ReactNode {
  const { may } = useViewer()
  const [, record] = useRoute('/audit/record/:id')
  const [, subject] = useRoute('/audit/subject/:id')
  if (record) return <RecordView key={record.id} id={record.id} />
  if (subject) return <SubjectView id={subject.id} />
  return (
    <Page
      title="Audit Explorer"
      lead="Every decision and change, in the audit classes that your roles may read"
    >
      <Views of={{ Search: <Searching />, 'Why not': may('developer') && <WhyNot /> }} />
    </Page>
  )
}
