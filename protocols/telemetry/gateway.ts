/** The source of whatever reaches a gateway under a public write key. */
export const PUBLIC_SOURCE = 'public'
