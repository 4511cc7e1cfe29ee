"""Spring AI's chat client, tool and vector store spans. Its model spans follow OpenTelemetry GenAI."""

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span

_ROLES = {"chat_client": Role.AGENT, "tool_call": Role.TOOL, "vector_store": Role.RETRIEVAL}


def _role(span: Span) -> Role:
    return _ROLES.get(span.attributes["spring.ai.kind"], Role.STEP)


DIALECT = Dialect(
    name="Spring AI",
    keys=("spring.ai.kind",),
    role=_role,
    sources={
        "tool_name": ("spring.ai.tool.definition.name",),
        "call_id": ("spring.ai.tool.call.id",),
        "arguments": ("spring.ai.tool.call.arguments",),
        "result": ("spring.ai.tool.call.result",),
        "query": ("db.vector.query.content",),
        "documents": ("db.vector.query.response.documents",),
    },
    session_keys=("spring.ai.chat.client.conversation.id",),
)
