import { FIND_DIFFERENCES } from './actions/cohorts/reconcile.ts'
import { EXPORT_DECISIONS } from './analytics/exports/decisions.ts'
import { EXPORT_EVENTS } from './analytics/exports/events.ts'
import { FIND_MEMBERS } from './analytics/exports/members.ts'
import { ATTRIBUTION_FIGURES } from './analytics/insights/attribution.ts'
import { DECISION_COUNTS } from './analytics/insights/decision-counts.ts'
import { FUNNEL_FIGURES } from './analytics/insights/funnel.ts'
import { HOLDOUT_FIGURES } from './analytics/insights/holdout.ts'
import { METRIC_FIGURE } from './analytics/insights/metric.ts'
import { RETENTION_FIGURES } from './analytics/insights/retention.ts'
import { RULE_REACH } from './analytics/insights/rule-reach.ts'
import { COHORT_AGGREGATION } from './analytics/shadow/cohorts.ts'
import { SEARCH_MINING } from './analytics/shadow/searches.ts'
import { SIMULATION } from './decisions/authoring/simulate.ts'
import { RULE_EXPLANATIONS } from './decisions/authoring/why.ts'
import { EXPERIMENT_ANALYSIS, EXPERIMENT_RESULTS } from './decisions/experiments/questions.ts'
import { DRIFT, TRAINING } from './decisions/models/questions.ts'
import { BUILD_BACKLOGS, BUILD_PAGE } from './events/backfill/build.ts'
import { REVOKED_DECISIONS } from './events/backfill/revocations.ts'
import { COHORT_SIZES, GLOBAL_VALUES } from './events/features/population-values.ts'
import { FEATURES_NOW } from './events/features/read-ahead.ts'
import { OWN_PURPOSES } from './people/rights/consent.ts'
import { HELD_DATA } from './people/rights/held-data.ts'
import { TIMELINE } from './people/rights/timeline.ts'
import type { StreamedQuestion } from './storage/questions/question.ts'

/** Every question that central can ask. A question's thread loads only these, and what they import. */
export const QUESTIONS: StreamedQuestion<never, unknown>[] = [
  FIND_DIFFERENCES,
  FIND_MEMBERS,
  EXPORT_EVENTS,
  EXPORT_DECISIONS,
  BUILD_BACKLOGS,
  BUILD_PAGE,
  FEATURES_NOW,
  REVOKED_DECISIONS,
  HELD_DATA,
  OWN_PURPOSES,
  TIMELINE,
  ATTRIBUTION_FIGURES,
  COHORT_AGGREGATION,
  COHORT_SIZES,
  DECISION_COUNTS,
  DRIFT,
  EXPERIMENT_ANALYSIS,
  EXPERIMENT_RESULTS,
  FUNNEL_FIGURES,
  GLOBAL_VALUES,
  HOLDOUT_FIGURES,
  METRIC_FIGURE,
  RETENTION_FIGURES,
  RULE_EXPLANATIONS,
  RULE_REACH,
  SEARCH_MINING,
  SIMULATION,
  TRAINING,
]
