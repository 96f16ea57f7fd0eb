import type { ReactNode } from 'react'
import { READERS } from '../../../protocols/roles.ts'
import { BundleInForce } from '../../node/bundles.tsx'
import { useViewer } from '../../node/caller.ts'
import { Page, Views } from '../../parts/page.tsx'
import { Outcomes } from './outcomes.tsx'
import { Workbench } from './workbench.tsx'

export default function Studio(): ReactNode {
  const { may } = useViewer()
  return (
    <Page
      title="Rule Studio"
      lead="Write a change, try it on past events, and hand it to the signers. Nothing here is in force until they sign."
    >
      <Views
        of={{
          Edit: may(...READERS) && (
            <BundleInForce>{(bundle) => <Workbench inForce={bundle} />}</BundleInForce>
          ),
          'Rules in force': <Outcomes />,
        }}
      />
    </Page>
  )
}
