#!/usr/bin/env node
import './runtime.ts'
import { pulseProgram } from './commands/pulse.ts'
import { runProgram } from './program.ts'

await runProgram(pulseProgram())
