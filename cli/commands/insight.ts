import type { Command } from 'commander'

export function addInsightCommands(_program: Command): void {}
