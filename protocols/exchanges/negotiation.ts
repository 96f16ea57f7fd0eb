import * as z from 'zod'
import { Id } from '../canonical.ts'
import { ChannelName, MAX_CHANNELS } from '../records/registry.ts'

const MAX_VERSIONS = 64
const Versions = z.array(Id).max(MAX_VERSIONS)

export const ContractHello = z.strictObject({
  contracts_supported: z
    .array(z.strictObject({ channel: ChannelName, versions: Versions }))
    .max(MAX_CHANNELS),
})
export type ContractHello = z.infer<typeof ContractHello>

export const ContractAck = z.strictObject({
  selected: z.strictObject({ channel: ChannelName, version: Id }).nullable(),
  fallback_offered: Versions,
})
export type ContractAck = z.infer<typeof ContractAck>

/** The versions that one side accepts on a channel, newest first by the pointers that it has verified. */
export type AcceptedVersions = (channel: string) => Id[]

export function hello(channels: string[], accepted: AcceptedVersions): ContractHello {
  return {
    contracts_supported: channels.map((channel) => ({
      channel,
      versions: accepted(channel).slice(0, MAX_VERSIONS),
    })),
  }
}

/** Takes the first channel with a version in common, and its newest. The sender's ranking is ignored. */
export function acknowledge({ contracts_supported }: ContractHello, accepted: AcceptedVersions): ContractAck {
  for (const { channel, versions } of contracts_supported) {
    const [version, ...fallback_offered] = accepted(channel).filter((id) => versions.includes(id))
    if (version) return { selected: { channel, version }, fallback_offered }
  }
  return { selected: null, fallback_offered: [] }
}

/** Whether an ack chose something that the hello offered, or nothing. */
export function answersHello({ selected }: ContractAck, { contracts_supported }: ContractHello): boolean {
  return (
    selected === null ||
    contracts_supported.some(
      ({ channel, versions }) => channel === selected.channel && versions.includes(selected.version),
    )
  )
}
