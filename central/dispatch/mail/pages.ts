import type { FastifyReply } from 'fastify'

/** The link in the address is a credential, so the page loads nothing and passes its address to nobody. */
const HEADERS = {
  'content-type': 'text/html; charset=utf-8',
  'content-security-policy':
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-store',
  'x-robots-tag': 'noindex',
}

const BUTTON = `<form method="post">
<input type="hidden" name="List-Unsubscribe" value="One-Click">
<button>Unsubscribe</button>
</form>`

const PAGES = {
  question: [200, 'Unsubscribe', `<p>Stop getting mail of this kind?</p>\n${BUTTON}`],
  done: [200, 'You are unsubscribed', '<p>You will get no more mail of this kind.</p>'],
  unknown: [
    404,
    'This link does not work',
    '<p>It may have been cut short. Copy the whole link from the mail, or ask the sender to unsubscribe you.</p>',
  ],
  later: [
    503,
    'That did not work',
    `<p>You are not unsubscribed yet. Please try again in a few minutes.</p>\n${BUTTON}`,
  ],
} as const

export function showPage(reply: FastifyReply, name: keyof typeof PAGES): FastifyReply {
  const [status, title, body] = PAGES[name]
  return reply
    .code(status)
    .headers(HEADERS)
    .send(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>${title}</title>
<style>body{font:1.125rem/1.5 system-ui,sans-serif;max-width:32rem;margin:15vh auto;padding:0 1rem}button{font:inherit;padding:.6em 1.4em}</style>
<main>
<h1>${title}</h1>
${body}
</main>
</html>
`)
}
