"""Scores as Langfuse scores."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from agentlens_otel.config import ScoreSettings
from agentlens_otel.emit.backends import ScoreSender
from agentlens_otel.emit.endpoints import basic_login
from agentlens_otel.emit.scores import Score
from agentlens_otel.errors import InputError

# Langfuse refuses a score whose environment is named otherwise.
_ENVIRONMENT = re.compile(r"(?!langfuse)[a-z0-9_-]{1,40}")


class Backend(ScoreSender):
    """Scores observations and sessions, one to a request."""

    batch = 1
    otlp_path = "/api/public/otel"
    key_hint = "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"

    def __init__(self, settings: ScoreSettings) -> None:
        keys = [os.getenv(f"LANGFUSE_{kind}_KEY", "").strip() for kind in ("PUBLIC", "SECRET")]
        super().__init__(settings, basic_login(*keys) if all(keys) else None)
        if not self.has_login:
            raise InputError(f"export.scores (langfuse): set {self.key_hint}")

    def requests(self, scores: Sequence[Score]) -> Iterator[tuple[str, Any]]:
        for score in scores:
            # It refuses a score that names both a session and a trace.
            on_span = {"traceId": score.trace_id, "observationId": score.span_id}
            environment = (score.environment or "").lower()
            document = {
                "id": score.id,
                **({"sessionId": score.conversation_id} if score.conversation_id else on_span),
                "name": score.name,
                "value": score.category or score.value,
                "dataType": "CATEGORICAL" if score.category else "NUMERIC",
                "comment": score.explanation,
                "metadata": score.metadata,
                "environment": environment if _ENVIRONMENT.fullmatch(environment) else None,
            }
            yield "/api/public/scores", {key: value for key, value in document.items() if value is not None}
