import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { command } from '../support/commands.ts'
import { scratch } from '../support/scratch.ts'
import { hasShared, sharedPath } from '../support/shared.ts'

function report(content, ...flags) {
  const file = join(scratch(), 'trial.csv')
  writeFileSync(file, content)
  return command(['experiment', 'report', file, '--variant', 'arm', '--metric', 'spend', ...flags])
}

const CLEAN = 'who,arm,spend\nann,control,1.5\nbob,new,4\ncat,control,2\ndan,new,7.25\n'

describe('a report on a CSV file', () => {
  it.skipIf(!hasShared)("gives the known figures of Hillstrom's mailing", async () => {
    const flags = [
      '--variant',
      'segment',
      '--control',
      'No E-Mail',
      '--metric',
      'conversion',
      '--metric',
      'spend',
    ]
    const { json } = await command([
      'experiment',
      'report',
      sharedPath('data/hillstrom/hillstrom.csv'),
      ...flags,
    ])
    const figures = json.metrics.map(({ variants }) => {
      const { difference, fixed_horizon } = variants.find(
        ({ variant }) => variant === 'Womens E-Mail',
      ).against_control
      return [
        difference.toPrecision(4),
        fixed_horizon.test,
        fixed_horizon.statistic.toFixed(4),
        fixed_horizon.p.toPrecision(3),
      ]
    })
    expect(figures).toEqual([
      ['0.003111', 'pooled_z', '3.7796', '0.000157'],
      ['0.4244', 'welch_t', '3.2564', '0.00113'],
    ])
    expect(json.sample_ratio.p.toFixed(4)).toBe('0.9037')
  })

  it.for([
    ['a BOM, CRLF and blank rows', `\ufeff${CLEAN.replaceAll('\n', '\r\n,,\r\n\r\n')}`],
    ['semicolons and decimal commas', CLEAN.replaceAll(',', ';').replaceAll('.', ',')],
    ['tabs', CLEAN.replaceAll(',', '\t')],
    [
      'a title and other spellings',
      `The "May trial\n\n${CLEAN.replace('arm', ' Arm').replace('cat,control', 'cat,"Control"')}`,
    ],
  ])('is the same with %s', async ([, content]) => {
    expect((await report(content)).json).toEqual((await report(CLEAN)).json)
  })

  it("adds up a person's rows, and checks the sizes against the planned weights", async () => {
    const { json } = await report(`${CLEAN}ann,control,1\n`, '--subject', 'who')
    expect(json.metrics[0].variants[0]).toMatchObject({ people: 2, mean: 2.25 })
    const uneven = `arm,spend\n${'control,1\n'.repeat(90)}${'new,2\n'.repeat(10)}`
    expect((await report(uneven)).json.verdict).toBe('sample_ratio_mismatch')
    expect((await report(uneven, '--weight', 'control=9', '--weight', 'new=1')).json.sample_ratio.p).toBe(1)
  })

  it('names no winner when one variant has the blank cells', async () => {
    const rows = `${'control,0\nnew,\n'.repeat(100)}${'control,1\nnew,1\n'.repeat(100)}`
    expect((await report(`arm,spend\n${rows}`)).json.verdict).toBe('sample_ratio_mismatch')
  })

  it.for([
    [`${CLEAN}eve,new,"1,234"\n`, ':6 spend: "1,234" can be read in two ways'],
    [`${CLEAN}eve,new,$5\n`, ':6 spend: "$5" is not a number'],
    [`${CLEAN}eve,new,1,5\n`, ':6 has 4 cells'],
    [`${CLEAN}eve,new,"5\n`, 'quote'],
    [`${CLEAN}ann,new,1\n`, ':6 this person is in both control and new'],
    [CLEAN.replace('spend', 'spent'), 'did you mean "spent"'],
    [CLEAN.replaceAll('control', 'old'), 'expected one of old, new'],
    ['', 'is empty'],
    [Buffer.from(`\ufeff${CLEAN}`, 'utf16le'), 'save it as "CSV UTF-8"'],
    [Buffer.from(CLEAN, 'utf16le'), 'save it as "CSV UTF-8"'],
    [Buffer.from(`${CLEAN}eve,new,5é`, 'latin1'), 'save it as "CSV UTF-8"'],
  ])('names what is wrong with file %#', async ([content, message]) => {
    const { code, stderr } = await report(content, '--subject', 'who')
    expect([code > 0, stderr]).toEqual([true, expect.stringContaining(message)])
  })
})
