// What the node's API gives, as far as the console reads it.

type Child = Node | string | false | null | undefined | Child[];
type Query = Record<string, string | number | undefined>;
type Role = "reader" | "writer" | "operator" | "admin";

interface Session {
  subject: string;
  role: Role;
  projects: string[];
  node_project: string | null;
  version: string;
}

/** One visit to a page. `signal` aborts when the person leaves it. */
interface Visit {
  id: string;
  query: Record<string, string | undefined>;
  session: Session;
  signal: AbortSignal;
}

interface Run {
  id: string;
  project: string;
  status: string;
  title: string;
  target?: string;
  started_at: string;
  duration_ms?: number;
  model_calls: number;
  tool_calls: number;
  errors: number;
  input_tokens?: number;
  output_tokens?: number;
  total_tokens?: number;
  gaps: boolean;
  provenance: string;
}

interface Step {
  id: string;
  parent: string | null;
  kind: "tool" | "model" | "agent";
  name: string;
  status: string;
  arguments: unknown;
  result: unknown;
  error: string | null;
  started_at: string;
  duration_ms: number | null;
  tokens?: Record<"input" | "output" | "cached" | "total", number | null>;
  provenance: string;
  repeats?: string;
}

interface JournalEvent {
  event_id: string;
  type: string;
  occurred_at: string;
  source: { id: string };
  context: { project?: string; run?: string };
  data?: Record<string, any>;
}

interface RunDetail {
  run: Run;
  task: string | null;
  answer: string | null;
  unobserved: { kind: string; step?: string; detail: string }[];
  steps: Step[];
  events: JournalEvent[];
}

/** A step in its run. Times are in milliseconds. */
interface Row {
  step: Step;
  /** From 1. */
  place: number;
  depth: number;
  start: number;
  /** How long no model or tool had been at work before it. */
  silence: number;
  events: JournalEvent[];
  /** The tool calls that a model asked for. */
  asked: any[];
}

interface Lesson {
  id: string;
  proposition: string;
  kind: string;
  state: string;
  project: string;
  topics?: string[];
  entities?: string[];
  scope_kind: string;
  scope_id?: string;
  updated_at: string;
  hint_offers: number;
  reuse_count: number;
  helpful_outcomes: number;
  harmful_outcomes: number;
  at_risk?: boolean;
  risk_sources?: string[];
  replacement_id?: string;
  relationships?: { type: string; target_id: string }[];
  evidence?: { ref: string; type?: string }[];
  history: {
    type: string;
    state: string;
    at: string;
    actor: { id: string };
    reason?: string;
    rule?: string;
  }[];
}

interface Match {
  knowledge_id: string;
  proposition: string;
  state: string;
  matched_by: string[];
  caution?: string;
}

interface Topic {
  name: string;
  count: number;
  states: Record<string, number | undefined>;
}

interface QueueCase {
  case_key: string;
  family: string;
  project: string;
  subject: string;
  summary: string;
  recommendation: string;
  payload: Record<string, unknown> | null;
  status: string;
  occurrences: number;
  last_seen: string;
  decided_by?: string;
  decision?: string;
}

type Summary = Record<"passed" | "failed" | "unavailable" | "unfinished", number>;
type Estimate = Record<"estimate" | "low" | "high", number>;

interface Trial {
  number: number;
  run: string;
  outcome: string;
  duration_ms: number;
  error?: string;
  checks: { check: string; outcome: string; detail?: string }[];
}

interface EvaluatedCase {
  id: string;
  outcome: string;
  trials: Trial[];
}

interface Evaluation {
  project: string;
  ended: boolean;
  previous: string | null;
  hints: { verdict: string; pairs: number; passed_with: number; passed_without: number } | null;
  report: {
    id: string;
    suite: string;
    started_at: string;
    duration_ms: number;
    outcome: string;
    summary: Summary;
    pass_k: (Estimate & { k: number })[];
    cases: EvaluatedCase[];
    baseline?: Record<"regressed" | "improved", { id: string }[]> & { added: string[] };
  };
}

type Counts = Record<"calls" | "failed" | "milliseconds", number>;

interface NodeState {
  paused: boolean;
  draining: boolean;
  lame_duck: boolean;
  open_runs: number;
  held_calls: number;
  samples: (Counts & { at: string })[];
  totals: (Counts & { target: string })[];
}

interface Targets {
  targets: { name: string; kind: string; description: string }[];
  bridges: {
    name: string;
    type: string;
    health: string;
    message: string;
    last_error: string | null;
  }[];
}

interface JSON {
  rawJSON?(text: string): unknown;
}
