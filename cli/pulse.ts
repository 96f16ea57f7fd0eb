#!/usr/bin/env node
import './runtime.ts'
import { createProgram, runProgram } from './program.ts'

const program = createProgram(
  'pulse',
  'Sign, publish, send and verify on a Pulse network.',
  'pulse dev --demo',
)

await runProgram(program)
