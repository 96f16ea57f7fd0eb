import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it } from 'vitest'
import { blankLinesWith } from '../../../central/people/identity/journal-lines.ts'
import { scratch } from '../../support/scratch.ts'

it("blanks an erased person's lines wherever they are in a long journal, and no others", async () => {
  const lines = Array.from(
    { length: 9000 },
    (_, index) => `{"é":"${'x'.repeat(index % 500)}","n":${index % 40}}`,
  )
  const file = join(scratch({ journal: lines.join('\n') }), 'journal')
  await blankLinesWith(file, ['"n":0}', '"n":2}'])
  expect(readFileSync(file, 'utf8').split(/\n+/).filter(Boolean)).toEqual(
    lines.filter((_, index) => ![0, 2].includes(index % 40)),
  )
})
