// Writes the pages of the manual that come from the code.
import { writeFile } from 'node:fs/promises'
import { referencePages } from './reference/pages.ts'

for (const [file, text] of Object.entries(await referencePages())) await writeFile(file, text)
