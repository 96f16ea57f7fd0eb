// The `kontinuum-pulse/verify` export: the checks behind `pulse audit`, with no I/O in them.

export { checkDeep, type DeepCheck } from './audit/deep.ts'
export { checkEpoch, type HeaderSource } from './audit/epoch.ts'
export { type CheckedExport, checkExport } from './audit/export.ts'
export { AuditReceipt, type CheckedReceipt, checkReceipt } from './audit/receipt.ts'
export { checkRoots, type Doubt, doubtsAbout, type Gap, type RootChain } from './audit/roots.ts'
export { Id, idOf } from './canonical.ts'
export { PulseError } from './errors.ts'
export { AnyRecord } from './records/any.ts'
export { type CheckedConflict, checkEvidence } from './trust/evidence.ts'
export { Ledger } from './trust/ledger.ts'
