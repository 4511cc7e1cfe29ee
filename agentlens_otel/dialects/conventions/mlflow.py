"""MLflow Tracing, which encodes every attribute as JSON, the span type included."""

from agentlens_otel.dialects.dialect import Dialect, Role, says_agent
from agentlens_otel.model import Span

_ROLES = {
    **dict.fromkeys(("AGENT", "CHAIN", "WORKFLOW", "UNKNOWN"), Role.AGENT),
    **dict.fromkeys(("CHAT_MODEL", "LLM"), Role.MODEL),
    **dict.fromkeys(("GUARDRAIL", "EVALUATOR"), Role.GUARD),
    "TOOL": Role.TOOL,
    "RETRIEVER": Role.RETRIEVAL,
}


def _role(span: Span) -> Role:
    return _ROLES.get(span.attributes["mlflow.spanType"].strip('"').upper(), Role.STEP)


DIALECT = Dialect(
    name="MLflow",
    keys=("mlflow.spanType",),
    role=_role,
    sources={
        "input": ("mlflow.spanInputs",),
        "output": ("mlflow.spanOutputs",),
        "model": ("invocation_params", "model", "mlflow.llm.model"),
        "usage": ("mlflow.chat.tokenUsage",),
        "is_agent": (says_agent("mlflow.spanType"),),
        "tool_definitions": ("mlflow.chat.tools",),
    },
    session_keys=("mlflow.trace.session",),
    user_keys=("mlflow.trace.user",),
    capture_hint="remove the span processor that masks inputs and outputs from mlflow.tracing.configure",
)
