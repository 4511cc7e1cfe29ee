"""Scores as Arize Phoenix annotations."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from agentlens_otel.config import ScoreSettings
from agentlens_otel.emit.backends import ScoreSender
from agentlens_otel.emit.scores import Score


class Backend(ScoreSender):
    """Annotates spans and sessions. Not asked to `sync`, Phoenix waits for a span that has yet to arrive."""

    key_hint = "PHOENIX_API_KEY"

    def __init__(self, settings: ScoreSettings) -> None:
        key = os.getenv("PHOENIX_API_KEY", "").strip()
        super().__init__(settings, f"Bearer {key}" if key else None)

    def requests(self, scores: Sequence[Score]) -> Iterator[tuple[str, Any]]:
        on_spans = [_annotation(each, span_id=each.span_id) for each in scores if not each.conversation_id]
        on_sessions = [
            _annotation(each, session_id=each.conversation_id) for each in scores if each.conversation_id
        ]
        for path, data in (("/v1/span_annotations", on_spans), ("/v1/session_annotations", on_sessions)):
            if data:
                yield path, {"data": data}


def _annotation(score: Score, **target: str) -> dict[str, Any]:
    label = score.category or score.outcome
    return target | {
        "name": score.name,
        "annotator_kind": "LLM" if score.by_model else "CODE",
        "result": {"label": label, "score": score.value, "explanation": score.explanation},
        "metadata": score.metadata,
        "identifier": score.id,
    }
