"""The attributes that the `fields:` settings name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span

if TYPE_CHECKING:
    from agentlens_otel.config import FieldSettings


def dialect(fields: FieldSettings) -> Dialect:
    content = (*fields.input, *fields.output)

    def role(span: Span) -> Role | None:
        return Role.AGENT if any(key in span.attributes for key in content) else None

    return Dialect(
        name="fields",
        keys=(*content, *fields.context),
        role=role,
        sources={"input": fields.input, "output": fields.output, "context": fields.context},
        session_keys=fields.session_id,
        user_keys=fields.user_id,
    )
