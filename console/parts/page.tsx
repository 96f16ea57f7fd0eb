import { Box, Group, Paper, SimpleGrid, Stack, Tabs, Text, Title } from '@mantine/core'
import { Inbox } from 'lucide-react'
import type { ReactNode } from 'react'
import { useLocation } from 'wouter'
import type { Tone } from './values.tsx'

interface Titled {
  title: string
  lead?: ReactNode
  aside?: ReactNode
  children?: ReactNode
}

function Heading({ title, lead, aside, order }: Titled & { order: 1 | 2 }): ReactNode {
  return (
    <Group justify="space-between" align="flex-start" gap="sm">
      <Box flex="1 1 200px" miw={0}>
        <Title order={order} size={order === 1 ? 'h2' : 'h5'} style={{ overflowWrap: 'anywhere' }}>
          {title}
        </Title>
        {lead && (
          <Text size="sm" c="dimmed" mt={2}>
            {lead}
          </Text>
        )}
      </Box>
      {aside && <Group gap="xs">{aside}</Group>}
    </Group>
  )
}

export function Page({ children, ...heading }: Titled): ReactNode {
  return (
    <Stack maw={1280} mx="auto">
      <Heading order={1} {...heading} />
      {children}
    </Stack>
  )
}

export function Panel({ children, ...heading }: Titled): ReactNode {
  return (
    <Paper component="section" aria-label={heading.title} withBorder p="md" miw={0}>
      <Stack gap="sm">
        <Heading order={2} {...heading} />
        {children}
      </Stack>
    </Paper>
  )
}

export const Pair = ({ children }: { children: ReactNode }): ReactNode => (
  <SimpleGrid cols={{ base: 1, lg: 2 }}>{children}</SimpleGrid>
)

export function Figures({ of }: { of: Record<string, ReactNode> }): ReactNode {
  const figures = Object.entries(of)
  return (
    <SimpleGrid component="dl" m={0} cols={{ base: 2, md: figures.length }}>
      {figures.map(([name, value]) => (
        <Paper key={name} withBorder px="md" py="sm">
          <Text component="dt" size="xs" c="dimmed">
            {name}
          </Text>
          <Text component="dd" fz={22} fw={650}>
            {value}
          </Text>
        </Paper>
      ))}
    </SimpleGrid>
  )
}

export function Facts({ of }: { of: Record<string, ReactNode> }): ReactNode {
  return (
    <Stack component="dl" m={0} gap={6}>
      {Object.entries(of)
        .filter(([, value]) => value !== undefined && value !== null)
        .map(([name, value]) => (
          <Group key={name} wrap="nowrap" align="baseline" gap="sm">
            <Text component="dt" size="sm" c="dimmed" flex="0 0 112px">
              {name}
            </Text>
            <Text component="dd" size="sm" miw={0} style={{ overflowWrap: 'anywhere' }}>
              {value}
            </Text>
          </Group>
        ))}
    </Stack>
  )
}

export function Empty({ title, children }: Titled): ReactNode {
  return (
    <Stack align="center" gap={4} py="lg" ta="center">
      <Inbox size={28} strokeWidth={1.5} color="var(--plain)" />
      <Text fw={600}>{title}</Text>
      {children && (
        <Text size="sm" c="dimmed" maw={460}>
          {children}
        </Text>
      )}
    </Stack>
  )
}

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return (
    <Box
      className="tone notice"
      role={tone === 'bad' ? 'alert' : 'status'}
      style={{ '--tone': `var(--${tone})` }}
    >
      {children}
    </Box>
  )
}

/** Tabs whose choice is the second part of the address. A view that is `false` is not offered. */
export function Views({ of }: { of: Record<string, ReactNode> }): ReactNode {
  const [place, go] = useLocation()
  const [, page, chosen] = place.split('/')
  const views = Object.entries(of)
    .filter(([, view]) => view)
    .map(([title, view]) => ({ title, view, value: title.toLowerCase().replaceAll(' ', '-') }))
  const { value } = views.find((each) => each.value === chosen) ?? views[0] ?? {}
  return (
    <Tabs value={value} onChange={(next) => go(`/${page}/${next}`)}>
      <Tabs.List mb="md">
        {views.map(({ title, value }) => (
          <Tabs.Tab key={value} value={value}>
            {title}
          </Tabs.Tab>
        ))}
      </Tabs.List>
      {views.map(({ view, value }) => (
        <Tabs.Panel key={value} value={value}>
          <Stack>{view}</Stack>
        </Tabs.Panel>
      ))}
    </Tabs>
  )
}
