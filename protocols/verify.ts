// The `kontinuum-pulse/verify` export: the checks behind `pulse audit`, with no I/O in them.

export { checkEpoch, type HeaderSource } from './audit/epoch.ts'
export { AuditReceipt, type CheckedReceipt, checkReceipt } from './audit/receipt.ts'
export { checkRoots, isOverdue, type RootChain } from './audit/roots.ts'
export { Id, idOf } from './canonical.ts'
export { PulseError } from './errors.ts'
export { AnyRecord } from './records/any.ts'
export { Ledger } from './trust/ledger.ts'
