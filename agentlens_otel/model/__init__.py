"""The values that the stages hand to each other."""

from agentlens_otel.model.result import (
    EXPIRED,
    OUTCOMES,
    OVER_BUDGET,
    CriterionResult,
    EvalResult,
    Outcome,
    ResultError,
    Spending,
)
from agentlens_otel.model.run import Case, Message, Run, ToolCall
from agentlens_otel.model.spans import Event, LazySpan, Span, Trace

__all__ = [
    "EXPIRED",
    "OUTCOMES",
    "OVER_BUDGET",
    "Case",
    "CriterionResult",
    "EvalResult",
    "Event",
    "LazySpan",
    "Message",
    "Outcome",
    "ResultError",
    "Run",
    "Span",
    "Spending",
    "ToolCall",
    "Trace",
]
