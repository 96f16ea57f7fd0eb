import { expect } from 'vitest'

/** Matches a `PulseError` by what scripts read, its code and its answer, and by a part of its message. */
export const refusal = (code, part = '', answer = 'no') =>
  expect.objectContaining({ code, answer, message: expect.stringContaining(part) })
