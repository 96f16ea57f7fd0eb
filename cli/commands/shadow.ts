import type { Command } from 'commander'

export function addShadowCommands(_program: Command): void {}
