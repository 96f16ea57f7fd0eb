import { instant } from '../../protocols/time.ts'
import { T0 } from './records.ts'

/** A sound `warning`, unless the overrides make it something else. */
export const report = ({ id = 'one', ...overrides } = {}) => ({
  event_id: id,
  event_type: 'warning',
  schema_version: '1.0',
  user_id: 'network',
  engine_id: 'node',
  source: 'local_engine',
  occurred_at: instant(T0),
  sent_at: instant(T0),
  correlation_id: id,
  idempotency_key: `key:${id}`,
  severity: 'WARNING',
  status: 'RAISED',
  source_data_age_ms: null,
  engine_version: '0.1.0',
  config_version: 'none',
  policy_version: 'none',
  payload: { warning_code: 'QUEUE_FULL', degrades: true },
  ...overrides,
})

export const peerIdOfNode = (node) => `${node.peer.host.libp2p.peerId}`
