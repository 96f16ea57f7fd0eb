import {
  BadgeCheck,
  BrainCircuit,
  ChartColumn,
  EyeOff,
  FileCode,
  FlaskConical,
  type LucideIcon,
  MailWarning,
  MessagesSquare,
  Network,
  PencilRuler,
  ScrollText,
  UserShield,
} from 'lucide-react'
import { type ComponentType, lazy } from 'react'
import { AdminRole, READERS } from '../../protocols/roles.ts'

export interface PageEntry {
  path: string
  title: string
  section: string
  icon: LucideIcon
  /** Any one of these roles opens the page. */
  roles: readonly AdminRole[]
  needs?: 'central' | 'llm'
  View: ComponentType
}

const everyone = AdminRole.options

export const PAGES: PageEntry[] = [
  {
    path: '/federation',
    title: 'Federation',
    section: 'Network',
    icon: Network,
    roles: everyone,
    View: lazy(() => import('../pages/federation/page.tsx')),
  },
  {
    path: '/contracts',
    title: 'Contracts',
    section: 'Network',
    icon: FileCode,
    roles: everyone,
    View: lazy(() => import('../pages/contracts/page.tsx')),
  },
  {
    path: '/studio',
    title: 'Rule Studio',
    section: 'Decisions',
    icon: PencilRuler,
    roles: [...READERS, 'pause'],
    needs: 'central',
    View: lazy(() => import('../pages/studio/page.tsx')),
  },
  {
    path: '/audit',
    title: 'Audit Explorer',
    section: 'Decisions',
    icon: ScrollText,
    roles: READERS,
    needs: 'central',
    View: lazy(() => import('../pages/audit/page.tsx')),
  },
  {
    path: '/chat',
    title: 'Pulse Chat',
    section: 'Decisions',
    icon: MessagesSquare,
    roles: READERS,
    needs: 'llm',
    View: lazy(() => import('../pages/chat/page.tsx')),
  },
  {
    path: '/experiments',
    title: 'Experiments',
    section: 'Results',
    icon: FlaskConical,
    roles: [...READERS, 'pause'],
    needs: 'central',
    View: lazy(() => import('../pages/experiments/page.tsx')),
  },
  {
    path: '/models',
    title: 'Models',
    section: 'Results',
    icon: BrainCircuit,
    roles: READERS,
    needs: 'central',
    View: lazy(() => import('../pages/models/page.tsx')),
  },
  {
    path: '/insights',
    title: 'Insights',
    section: 'Results',
    icon: ChartColumn,
    roles: READERS,
    needs: 'central',
    View: lazy(() => import('../pages/insights/page.tsx')),
  },
  {
    path: '/shadow',
    title: 'Shadow ledger',
    section: 'Results',
    icon: EyeOff,
    roles: [...READERS, 'operate'],
    needs: 'central',
    View: lazy(() => import('../pages/shadow/page.tsx')),
  },
  {
    path: '/approvals',
    title: 'Approvals',
    section: 'Requests',
    icon: BadgeCheck,
    roles: ['approve', 'issue', 'operate', 'finance'],
    needs: 'central',
    View: lazy(() => import('../pages/actions/approvals.tsx')),
  },
  {
    path: '/dead-letters',
    title: 'Dead letters',
    section: 'Requests',
    icon: MailWarning,
    roles: ['operate', 'developer'],
    needs: 'central',
    View: lazy(() => import('../pages/actions/dead-letters.tsx')),
  },
  {
    path: '/rights',
    title: 'Rights requests',
    section: 'Requests',
    icon: UserShield,
    roles: ['erase', 'merge', 'compliance', 'support'],
    needs: 'central',
    View: lazy(() => import('../pages/rights/page.tsx')),
  },
]
