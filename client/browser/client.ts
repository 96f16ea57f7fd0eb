// dist/browser/client.js. It leaves out what needs a service key or a secret, which no page may hold.

export { createClient, PulseError } from '../index.ts'
