import type { ReactNode } from 'react'
import { BundleInForce } from '../../node/bundles.tsx'
import { useViewer } from '../../node/caller.ts'
import { Page, Views } from '../../parts/page.tsx'
import { Outcomes } from './outcomes.tsx'
import { Workbench } from './workbench.tsx'

export default function Studio(): ReactNode {
  const { profile } = useViewer()
  return (
    <Page
      title="Rule Studio"
      lead="Write a change, try it on past events, and hand it to the signers. Nothing here is in force until they sign."
    >
      <Views
        of={{
          Edit: <BundleInForce>{(bundle) => <Workbench inForce={bundle} />}</BundleInForce>,
          'Rules in force': profile === 'central' && <Outcomes />,
        }}
      />
    </Page>
  )
}
