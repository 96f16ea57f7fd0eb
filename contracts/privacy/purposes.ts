import * as z from 'zod'
import { Catalog } from '../../policy/catalog.ts'
import type { SourceNode } from '../documents/source-node.ts'
import { DottedName, ExternalNames, FreeText, HEADER, Mapping } from '../documents/value-schemas.ts'

/** The six legal bases of article 6 of the GDPR. */
const LegalBasis = z.enum([
  'consent',
  'contract',
  'legal_obligation',
  'vital_interest',
  'public_task',
  'legitimate_interest',
])

export interface Purpose {
  name: string
  /** Whether the purpose counts as granted for a person who has not answered. */
  defaultGranted: boolean
  legalBasis: z.infer<typeof LegalBasis>
}

const PURPOSE = {
  description: FreeText,
  legal_basis: LegalBasis,
  default_granted: z.boolean(),
  required_for_product: z.boolean().optional(),
  data_categories: z.array(z.string()).optional(),
  external_names: ExternalNames,
  notes: FreeText,
}

export function readPurposes(document: SourceNode): Catalog<Purpose> {
  const purposes = new Catalog<Purpose>('purpose')
  if (!document.read({ ...HEADER, purposes: Mapping }).purposes) purposes.markIncomplete()
  for (const [name, node] of document.at('purposes').entries(DottedName)) {
    const { legal_basis: legalBasis, default_granted: defaultGranted = false } = node.read(PURPOSE)
    if (legalBasis === 'consent' && defaultGranted) {
      node
        .at('default_granted')
        .report('presumed_consent', 'consent cannot be granted by default; write false')
    }
    purposes.define(name, legalBasis && { name, defaultGranted, legalBasis })
  }
  return purposes
}
