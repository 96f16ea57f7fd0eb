import type { ReactNode } from 'react'
import { BundleInForce } from '../../node/bundles.tsx'
import { Page, Views } from '../../parts/page.tsx'
import { AttributionView } from './attribution.tsx'
import { FunnelView } from './funnel.tsx'
import { HoldoutView } from './holdout.tsx'
import { RetentionView } from './retention.tsx'

export default function Insights(): ReactNode {
  return (
    <Page
      title="Insights"
      lead="Figures about groups, never about one person. Counts are rounded to tens, and those under ten are hidden."
    >
      <BundleInForce>
        {(bundle) => (
          <Views
            of={{
              Funnel: <FunnelView bundle={bundle} />,
              Retention: <RetentionView bundle={bundle} />,
              Attribution: <AttributionView bundle={bundle} />,
              Holdout: bundle.holdout > 0 && <HoldoutView bundle={bundle} />,
            }}
          />
        )}
      </BundleInForce>
    </Page>
  )
}
