import { Button, Checkbox, Group, TextInput } from '@mantine/core'
import { useMutation } from '@tanstack/react-query'
import { type ReactNode, useState } from 'react'
import { SEARCH_AUDIT } from '../../../protocols/admin/audit.ts'
import {
  type ConsentReport,
  ERASE_SUBJECT,
  type ErasureResult,
  EXPORT_SUBJECT,
  GET_CONSENT,
  LIST_ERASURES,
  MERGE_SUBJECTS,
  WITHDRAW_CONSENT,
} from '../../../protocols/admin/rights.ts'
import { admin, refresh } from '../../node/api.ts'
import { useViewer } from '../../node/caller.ts'
import { useConfirm } from '../../parts/confirm.tsx'
import { download } from '../../parts/download.ts'
import { Failure } from '../../parts/loaded.tsx'
import { Notice, Pair, Panel } from '../../parts/page.tsx'
import { Rows } from '../../parts/rows.tsx'
import { State, Time } from '../../parts/values.tsx'
import { useWaiting } from '../../parts/waiting.tsx'

const outdates = [SEARCH_AUDIT, LIST_ERASURES]

function Consent({
  report,
  onWithdraw,
}: {
  report: ConsentReport
  onWithdraw?(purpose: string): void
}): ReactNode {
  return (
    <Pair>
      <Rows
        label="Consent today"
        of={Object.entries(report.purposes)}
        columns={{
          Purpose: ([purpose]) => purpose,
          Consent: ([, holds]) => <State>{holds ? 'granted' : 'not granted'}</State>,
          Change: onWithdraw
            ? ([purpose, holds]) =>
                holds && (
                  <Button
                    size="compact-xs"
                    variant="default"
                    aria-label={`Withdraw ${purpose}`}
                    onClick={() => onWithdraw(purpose)}
                  >
                    Withdraw
                  </Button>
                )
            : false,
        }}
      />
      <Rows
        label="History of consent"
        of={report.history.toReversed()}
        columns={{
          When: ({ changed_at, recorded_at }) => <Time at={changed_at ?? recorded_at} />,
          Purpose: ({ purpose }) => purpose,
          Change: ({ change, source }) => `${change}, by ${source}`,
        }}
      />
    </Pair>
  )
}

interface Shown {
  of: string
  consent?: ConsentReport
  erased?: ErasureResult
  merged?: boolean
}

/** The identity travels only in a request's body. The result is hidden as soon as another identity is typed. */
export function Person(): ReactNode {
  const { may } = useViewer()
  const [typed, setTyped] = useState('')
  const [isGuest, setGuest] = useState(false)
  const [into, setInto] = useState('')
  const [shown, setShown] = useState<Shown>()
  const identity = isGuest ? { anonymous_id: typed } : typed
  const [dialog, ask] = useConfirm()
  const { bar, wait } = useWaiting()

  const { mutate, reset, error, isPending } = useMutation({
    async mutationFn(route: 'consent' | 'export') {
      if (route === 'export')
        download('export.json', await wait((options) => admin.call(EXPORT_SUBJECT, { identity }, options)))
      else setShown({ of: typed, consent: await admin.call(GET_CONSENT, { identity }) })
    },
    onSettled: () => void refresh(...outdates),
  })
  const withdraw = (purpose: string): void =>
    ask({
      ...{ title: `Withdraw ${purpose}`, verb: 'Withdraw', isGrave: true, retype: typed, outdates },
      details: 'What was collected for this purpose is deleted. Only the person can grant it again.',
      async send() {
        const consent = await admin.call(WITHDRAW_CONSENT, { identity, purposes: [purpose] })
        setShown({ of: typed, consent })
      },
    })
  const erase = (): void =>
    ask({
      ...{ title: 'Erase this person', verb: 'Erase for good', isGrave: true, retype: typed, outdates },
      details: 'Their events, decisions, addresses and pseudonym are destroyed. No backup brings them back.',
      async send() {
        const erased = await admin.call(ERASE_SUBJECT, { identity })
        reset()
        setTyped('')
        setShown({ of: '', erased })
      },
    })
  const merge = (): void =>
    ask({
      ...{ title: `Merge into ${into}`, verb: 'Merge for good', isGrave: true, retype: typed, outdates },
      details:
        "Both ids will name one person, with both histories. This id's address and profile are deleted.",
      async send() {
        const { merged } = await admin.call(MERGE_SUBJECTS, { from: identity, into })
        setShown({ of: typed, merged })
      },
    })
  const { consent, erased, merged } = shown?.of === typed ? shown : {}
  const disabled = !typed || isPending
  return (
    <Panel title="A person" lead="Each of these is recorded in the audit log, with your token's name.">
      {dialog}
      <Group align="flex-end" gap="sm">
        <TextInput
          flex="1 1 260px"
          label="Identity"
          placeholder="As your product knows them, exactly"
          autoComplete="off"
          value={typed}
          onChange={({ target }) => {
            setTyped(target.value)
            reset()
          }}
        />
        {may('support', 'compliance') && (
          <Button disabled={disabled} onClick={() => mutate('consent')}>
            Show consent
          </Button>
        )}
        {may('compliance') && (
          <Button variant="default" disabled={disabled} onClick={() => mutate('export')}>
            Export
          </Button>
        )}
        {may('erase') && (
          <Button color="red.9" disabled={disabled} onClick={erase}>
            Erase
          </Button>
        )}
      </Group>
      <Checkbox
        label="This is a guest's anonymous id"
        checked={isGuest}
        onChange={({ target }) => {
          setGuest(target.checked)
          setShown(undefined)
          reset()
        }}
      />
      {may('merge') && (
        <Group align="flex-end" gap="sm">
          <TextInput
            flex="1 1 260px"
            label="Merge into the account"
            autoComplete="off"
            value={into}
            onChange={({ target }) => setInto(target.value)}
          />
          <Button variant="default" disabled={disabled || !into} onClick={merge}>
            Merge
          </Button>
        </Group>
      )}
      {merged !== undefined && (
        <Notice tone="good">
          {merged ? 'The two ids now name one person.' : 'They were one person already.'}
        </Notice>
      )}
      {bar}
      <Failure error={error} />
      {consent && <Consent report={consent} onWithdraw={may('support') ? withdraw : undefined} />}
      {erased?.found && (
        <Notice tone="good">The person is erased. The erasure's id is {erased.erasure_id}.</Notice>
      )}
      {erased?.found === false && (
        <Notice tone="warn">
          Central held nothing under that identity; check its spelling. Anything still on its way for it will
          be refused.
        </Notice>
      )}
    </Panel>
  )
}
