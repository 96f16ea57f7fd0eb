import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import axe from 'axe-core'
import { onTestFinished } from 'vitest'
import { measureCoverage } from './browser-coverage.ts'

export const executablePath = process.env.PATH.split(delimiter)
  .map((dir) => join(dir, 'chromium'))
  .find(existsSync)

/** Somebody at a browser tab. `faults` gathers script errors, what the content policy refused, and outside requests. */
export async function visitor(browser, options) {
  const context = await browser.newContext({ reducedMotion: 'reduce', ...options })
  onTestFinished(() => context.close())
  const page = await context.newPage()
  await measureCoverage(page)
  const [faults, requests] = [[], []]
  page.on('pageerror', ({ message }) => faults.push(message))
  await page.exposeFunction('refused', (what) => faults.push(what))
  await page.addInitScript(() =>
    addEventListener('securitypolicyviolation', ({ effectiveDirective, sourceFile }) => {
      // Typing over a selection makes Chromium itself try a style attribute, which the editor does not need.
      if (effectiveDirective !== 'style-src-attr' || sourceFile.includes('/console/'))
        window.refused(`${effectiveDirective} ${sourceFile}`)
    }),
  )
  page.on('request', (request) => {
    requests.push(request)
    if (new URL(request.url()).hostname !== '127.0.0.1') faults.push(request.url())
  })
  const named = (role) => (name) => page.getByRole(role, { name, exact: true })
  const settled = () => page.locator('[aria-busy], [data-loading]').first().waitFor({ state: 'detached' })
  return {
    ...{ page, faults, requests, button: named('button'), link: named('link'), panel: named('region') },
    sees: (text) => page.getByText(text).first().waitFor(),
    async open(title, tab) {
      await page.getByRole('navigation').getByRole('link', { name: title }).click()
      await named('heading')(title).waitFor()
      if (tab) await named('tab')(tab).click()
      await settled()
    },
    menu: () => page.getByRole('navigation').locator('a[href^="#"]').allInnerTexts(),
    /** Adds what axe finds serious on the page as it stands. */
    async audit() {
      await settled()
      if (!(await page.evaluate(() => 'axe' in window))) await page.evaluate(axe.source)
      const { violations } = await page.evaluate(() =>
        window.axe.run({ iframes: false, resultTypes: ['violations'] }),
      )
      for (const { id, impact, nodes } of violations)
        if (['serious', 'critical'].includes(impact)) faults.push(`${page.url()} ${id}: ${nodes[0].html}`)
    },
  }
}
