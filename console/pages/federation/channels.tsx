import type { ReactNode } from 'react'
import { DAY } from '../../../protocols/time.ts'
import { expiresSoon } from '../../../protocols/trust/channel.ts'
import type { Ledger } from '../../../protocols/trust/ledger.ts'
import { signerName, useLedger } from '../../node/ledger.ts'
import { Loaded } from '../../parts/loaded.tsx'
import { Panel } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { Day, ShortId, State, shorten, Time } from '../../parts/values.tsx'

function Channel({ name, ledger }: { name: string; ledger: Ledger }): ReactNode {
  const now = Date.now()
  const state = ledger.channel(name, now)
  const { status, history, inForce, pending } = state
  const { threshold, keys = [] } = ledger.registry?.channels[name] ?? {}
  const daysLeft = Math.floor((Date.parse(inForce?.payload.expires ?? '') - now) / DAY)
  const rule = `It takes ${threshold} of ${keys.length} signers.`
  return (
    <Panel
      title={name}
      lead={
        history.length > 0
          ? `${rule} This browser has checked every signature below.`
          : `${rule} Nothing has been published on it.`
      }
      aside={
        <>
          {status === 'active' && (
            <State tone={expiresSoon(state, now) ? 'warn' : 'plain'}>{`expires in ${daysLeft} d`}</State>
          )}
          <State>{status}</State>
        </>
      }
    >
      <Rows
        label={`History of ${name}`}
        of={history.toReversed()}
        columns={{
          Pointer: ({ payload }) => payload.monotonic_seq,
          State: (pointer) => (
            <State>
              {pointer === inForce ? status : pending.includes(pointer) ? 'pending' : 'superseded'}
            </State>
          ),
          Bundle: ({ payload: { current_contract: id, rollback } }) =>
            id ? (
              <>
                {rollback && 'back to '}
                <ShortId id={id} />
              </>
            ) : (
              'none: a halt'
            ),
          From: ({ payload }) => <Time at={payload.effective_from} />,
          Expires: ({ payload }) => <Day at={payload.expires} />,
          'Signed by': ({ signatures }) =>
            signatures
              .map(({ signer }) => signerName(ledger, signer) ?? shorten(signer))
              .sort()
              .join(', '),
          Reason: ({ payload }) => payload.reason,
        }}
      />
    </Panel>
  )
}

export function Channels(): ReactNode {
  return (
    <Loaded query={useLedger()}>
      {(ledger) => {
        const isEmpty = (name: string): number => Number(ledger.chain(name)?.height === 0)
        return ledger.channelNames
          .sort((a, b) => isEmpty(a) - isEmpty(b))
          .map((name) => <Channel key={name} name={name} ledger={ledger} />)
      }}
    </Loaded>
  )
}
