# The values that the HTTP API gives, for its OpenAPI document. A test holds the answers to them.
#
# A type is one of JSON's, `time` (ISO 8601), `any`, a choice (a|b), a name from this file, or [a list of one].
# With `?` it may be null. A key in brackets may be missing, and "*" stands for every key.

Error: {error: string}

# An estimate with its 95% interval.
Interval: {estimate: number, low: number, high: number}

Result: &result
  evaluator: string
  version: string
  scope: run|conversation
  outcome: pass|fail|error|skipped|classified
  passed: boolean?
  score: number?
  category: string?
  reason: string?
  details: {"*": any}
  problem: string?
  superseded: boolean
  blamed_span_id: string?
  model: string?
  probability: number?
  cost_usd: number?
  trace_id: string
  span_id: string
  case_id: string?
  at: time
  service: string?
  agent: string?
  session_id: string?
  dimensions: {"*": "string?"}

Step:
  kind: agent|model|tool|retrieval
  name: string
  agent: string?
  span_id: string?
  parent_id: string?
  has_span: boolean
  start_ns: integer?
  end_ns: integer?
  input: any
  output: any
  error: string?

Run:
  trace_id: string
  span_id: string
  at: time
  start_ns: integer?
  end_ns: integer?
  service: string?
  agent: string?
  session_id: string?
  user_id: string?
  dimensions: {"*": "string?"}
  system: string?
  history: [{role: string, content: any}]
  input: string?
  output: string?
  context: [string]
  tools: [{name: string, arguments: any, result: any, error: "boolean?"}]
  available_tools: [{name: string, description: "string?", parameters: any}]
  timeline: [Step]
  steps: integer?
  model: string?
  input_tokens: integer?
  output_tokens: integer?
  cost_usd: number?
  error: string?
  span_errors: [string]
  cut: boolean
  incomplete: boolean
  paused: boolean
  results: [Result]
  feedback: [{thumb: up|down, comment: "string?"}]

Conversation:
  session_id: string
  service: string?
  other_services: [string]
  open: boolean
  partial: boolean
  sample: boolean
  turns: [Run]
  results:
    - {<<: *result, last_turn: integer, blamed_turn: "integer?"}

Figures: &figures
  judge_rate: Interval?
  corrected_rate: Interval?
  corrected_since: time?
  corrected_until: time?
  corrected_runs: integer
  categories: {"*": Interval}
  mean_score: number?
  judged: integer
  classified: integer
  labelled: integer
  hand_picked: integer
  labels_to_halve: integer?
  errors: integer
  skipped: integer
  skipped_share: number?
  left_out: integer
  waiting: integer
  uncovered_share: number?
  cost_usd: number
  warnings: [string]

Difference: {against: string, judge_rate: "Interval?", corrected_rate: "Interval?"}

Report:
  <<: *figures
  evaluator: string
  version: string
  kind: judge|check
  scope: run|conversation
  model: string?
  of: string
  uncovered_seconds: number
  shed_runs: integer
  services:
    - {<<: *figures, service: "string?"}
  alarms:
    - evaluator: string
      version: string
      service: string
      state: string
      floor: number?
      evidence: number
      raised_at: number?
      replaced_by: string?
  (by):
    dimension: string
    (notes): [string]
    values:
      - {<<: *figures, value: "string?", difference: "Difference?"}

Problem:
  id: string
  name: string
  description: string
  evaluator: string
  version: string
  earlier_version: boolean
  scope: run|conversation
  kind: pattern|error|named|other
  state: open|muted|resolved
  count: integer
  rate: Interval?
  trend: string?
  first_seen: time?
  last_seen: time?
  first_release: string?
  tool: string?
  examples: [string]

# A part of the traffic whose share changed.
Mix: {factor: string, value: string, before: number, after: number}

Changes:
  by: string?
  from: string
  to: string
  summary: string
  findings:
    - evaluator: string
      version: string
      scope: run|conversation
      factor: string
      value: string?
      name: string?
      before: number
      after: number
      low: number
      high: number
      direction: worse|better
      cause: within|mix|both
      mix: Mix?
      text: string
  evaluators:
    - evaluator: string
      version: string?
      state: string
      before: number?
      after: number?
      low: number?
      high: number?
      judged: any
  notes: [string]
