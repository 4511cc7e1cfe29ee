"""The values that the stages hand to each other."""

from agentlens_otel.model.conversation import Conversation
from agentlens_otel.model.result import (
    EXPIRED,
    OUTCOMES,
    OVER_BUDGET,
    USUAL_OUTCOMES,
    CriterionResult,
    EvalResult,
    Outcome,
    ResultError,
    Scope,
    Spending,
    StepResult,
)
from agentlens_otel.model.run import Case, Message, Run, Step, StepKind, ToolCall, ToolDefinition
from agentlens_otel.model.spans import Event, LazySpan, Span, Trace

__all__ = [
    "EXPIRED",
    "OUTCOMES",
    "OVER_BUDGET",
    "USUAL_OUTCOMES",
    "Case",
    "Conversation",
    "CriterionResult",
    "EvalResult",
    "Event",
    "LazySpan",
    "Message",
    "Outcome",
    "ResultError",
    "Run",
    "Scope",
    "Span",
    "Spending",
    "Step",
    "StepKind",
    "StepResult",
    "ToolCall",
    "ToolDefinition",
    "Trace",
]
