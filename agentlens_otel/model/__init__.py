"""The values that the stages hand to each other."""

from agentlens_otel.model.result import OUTCOMES, EvalResult, Outcome
from agentlens_otel.model.run import Case, Message, Run, ToolCall
from agentlens_otel.model.spans import Event, LazySpan, Span, Trace

__all__ = [
    "OUTCOMES",
    "Case",
    "EvalResult",
    "Event",
    "LazySpan",
    "Message",
    "Outcome",
    "Run",
    "Span",
    "ToolCall",
    "Trace",
]
