"""The names in the telemetry that we emit. docs/telemetry.md lists them for users."""

# From the OpenTelemetry semantic conventions.
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
SCORE_VALUE = "gen_ai.evaluation.score.value"
SCORE_LABEL = "gen_ai.evaluation.score.label"
EXPLANATION = "gen_ai.evaluation.explanation"
ERROR_TYPE = "error.type"
CONVERSATION_ID = "gen_ai.conversation.id"
AGENT_NAME = "gen_ai.agent.name"

# From OpenInference. Phoenix and Langfuse show a span of this kind as an evaluator's.
SPAN_KIND = "openinference.span.kind"

# Ours. The scope also tells our spans from an agent's when they come back to us.
SCOPE = "agentlens_otel"
EVALUATOR_VERSION = "agentlens.evaluator.version"
JUDGE_MODEL = "agentlens.judge.model"
CACHED = "agentlens.cached"
PROBABILITY = "agentlens.sampling.probability"
RESULT_SCOPE = "agentlens.scope"
CATEGORY = "agentlens.category"
BLAMED_SPAN_ID = "agentlens.blamed_span_id"
STEP_NAME = "agentlens.step.name"
DURATION = "agentlens.evaluation.duration"
BLAME_EVENT = "agentlens.blame"
CRITERION_PREFIX = "agentlens.criterion"
TOP_SPAN_PREFIX = "agentlens.eval"
ALARM_EVENT = "agentlens.alarm"

# Each is exported as `agentlens.<name>`, and gains `_total` in Prometheus.
COUNTERS = {
    "evaluations": "Results, by outcome",
    "evaluations.weighted": "Results, each weighted by 1 / its probability",
    "evaluations.weight_squared": "The squares of those weights, for the effective sample size",
    "evaluations.left_out": "Runs for which an evaluator's `when` did not hold",
    "evaluation.score.weighted": "Scores, each weighted by 1 / its probability",
    "criteria.weighted": "Verdicts on single criteria, each weighted by 1 / its probability",
    "criterion.score.weighted": "Scores on single criteria, each weighted by 1 / its probability",
    "categories": "Results with a category, by category",
    "categories.weighted": "Results with a category, each weighted by 1 / its probability",
    "runs": "Runs, by what became of them",
    "conversations": "Conversations, by what became of them when they were first idle",
    "spans.received": "Spans taken in; a resent span counts once",
    "spans.duplicate": "Spans that had arrived before",
    "spans.late": "Spans that arrived after their run was handled",
    "spans.rejected": "Spans that could not be read",
    "spans.shed": "Spans dropped in process because a buffer was full",
    "logs.received": "Log records taken in",
    "logs.rejected": "Log records that could not be read",
    "runs.behind": "Runs that the receiver checked more than 30 s after they were complete",
    "runs.cut": "Runs that the receiver handled unfinished, because their trace passed a size limit",
    "requests.refused": "OTLP requests refused whole, by reason",
    "traces.ignored": "Traces with no GenAI span when they went quiet",
    "judge.calls": "Calls that a judge model answered",
    "judge.errors": "Judge attempts that gave no verdict, by error type",
    "judge.tokens": "Tokens used by judges",
    "judge.cost_usd": "What judges cost, where the price is known",
    "judge.cache_hits": "Verdicts taken from the cache",
    "export.failures": "Export attempts that failed",
    "export.rejected": "Spans, events or data points that a backend left out of a request that it took",
    "export.dropped": "Export requests given up",
}
