import { config } from 'zod'

// Zod would otherwise try `new Function` as its first schema is made, which the content policy refuses.
config({ jitless: true })
