import mt19937 from '@stdlib/random-base-mt19937'
import { stringify } from 'yaml'
import { compileBundle } from '../../contracts/compile.ts'
import { metric, rule, shopFiles } from './bundles.ts'

/** Uniform numbers from 0 to 1. */
export const seeded = (seed) => mt19937.factory({ seed }).normalized

export const experiment = (overrides) => ({
  id: 'offer',
  hypothesis: 'An offer brings another order',
  starts_at: '2030-01-01',
  ends_at: '2030-01-15',
  variants: [{ id: 'control' }, { id: 'treatment', bound_rule: 'OFFER' }],
  metrics: { primary: { metric: 'orders', as: 'rate' }, guardrails: ['refunds'], window: '2d' },
  ...overrides,
})

/** The shop, with refunds, a rule OFFER for every large order, and the given documents. */
function trialFiles(documents, edit = () => {}) {
  const files = shopFiles((shop) => {
    shop.purposes.experiments = shop.purposes.offers
    shop.metrics.refunds = metric({ sources: [{ event: 'shop.refund' }] })
    shop.rules = [rule('OFFER', 'event.cents >= 1000', { priority: 5 })]
    edit(shop)
  })
  const texts = documents.map((each, at) => [
    `trial${at}.yaml`,
    stringify(each, { aliasDuplicateObjects: false }),
  ])
  return new Map([...Object.entries(files), ...texts])
}

export const trialBundle = (documents, edit) => compileBundle(trialFiles(documents, edit))
