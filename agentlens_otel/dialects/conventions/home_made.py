"""The attributes that the `fields:` settings name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentlens_otel.dialects.decoding import decode, is_blank
from agentlens_otel.dialects.dialect import Derived, Dialect, Role
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.model import Event, Span
from agentlens_otel.text import as_text

if TYPE_CHECKING:
    from agentlens_otel.config import FieldSettings


def _verbatim(key: str, role: str) -> Derived:
    """The user has said what this attribute is, so nothing is picked out of it, unless it holds messages."""

    def read(span: Span, _: Sequence[Event]) -> Any:
        value = span.attributes.get(key)
        if is_blank(value) or read_turns(decode(value), role):
            return value
        return {"role": role, "content": as_text(value)}

    return Derived(key, read)


def dialect(fields: FieldSettings) -> Dialect:
    content = (*fields.input, *fields.output)

    def role(span: Span) -> Role | None:
        return Role.AGENT if any(key in span.attributes for key in content) else None

    return Dialect(
        name="fields",
        keys=(*content, *fields.context),
        role=role,
        sources={
            "input": [_verbatim(key, "user") for key in fields.input],
            "output": [_verbatim(key, "assistant") for key in fields.output],
            "context": fields.context,
        },
        session_keys=fields.session_id,
        user_keys=fields.user_id,
    )
