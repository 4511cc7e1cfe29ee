"""`when:`, the condition that picks runs for a sampling rule or a judge."""

from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from agentlens_otel.config.settings import Section
from agentlens_otel.model import Run


class When(Section):
    """Every key that is given must hold. A list means any of its values."""

    service: str | list[str] | None = None
    agent: str | list[str] | None = None
    model: str | list[str] | None = None
    attributes: dict[str, Any] = Field(default_factory=dict)
    error: bool | None = None
    check_failed: bool | None = None
    min_latency: NonNegativeFloat | None = None
    min_tokens: NonNegativeInt | None = None

    def matches(self, run: Run, *, check_failed: bool = False) -> bool:
        # Each test is guarded, because reading a field of a live run may decode its content.
        return (
            self.check_failed in (None, check_failed)
            and (self.service is None or _among(run.service, self.service))
            and (self.agent is None or _among(run.agent, self.agent))
            and all(_among(run.attributes.get(key), wanted) for key, wanted in self.attributes.items())
            and (self.error is None or self.error == bool(run.error or run.span_errors))
            and (self.min_latency is None or (run.latency_ms or 0) >= self.min_latency * 1000)
            and (self.model is None or _among(run.model, self.model))
            and (self.min_tokens is None or (run.total_tokens or 0) >= self.min_tokens)
        )


def _among(value: Any, wanted: Any) -> bool:
    """Compare as text too: YAML's `tier: 1` and `beta: true` must match the attributes "1" and "true"."""
    return value is not None and any(
        value == one or _spelled(value) == _spelled(one)
        for one in (wanted if isinstance(wanted, list) else [wanted])
    )


def _spelled(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
