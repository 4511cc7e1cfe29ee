"""What judge calls used up."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from agentlens_otel.evaluators.llm.client import Usage
from agentlens_otel.model import EvalResult


@dataclass(frozen=True, slots=True)
class Spending:
    """The default is a cache hit, and adds nothing to a sum."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # None once any part of it is unknown.
    cost_usd: float | None = 0.0
    cached: bool = True

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(1, usage.input_tokens or 0, usage.output_tokens or 0, usage.cost_usd, cached=False)

    @classmethod
    def on(cls, result: EvalResult) -> Self:
        counts = (result.details[name] for name in ("calls", "input_tokens", "output_tokens"))
        return cls(*counts, cost_usd=result.cost_usd, cached=result.details["cached"])  # type: ignore[misc]

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.cached and other.cached,
        )

    @property
    def details(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cached", "calls", "input_tokens", "output_tokens")}

    @property
    def estimate(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("calls", "cost_usd", "input_tokens", "output_tokens")}


_receipts: ContextVar[list[Spending]] = ContextVar("agentlens_receipts")


@contextmanager
def collecting_receipts() -> Iterator[list[Spending]]:
    """Every call answered inside the block. A judge that then raises has no result to carry their cost."""
    token = _receipts.set([])
    try:
        yield _receipts.get()
    finally:
        _receipts.reset(token)


def receipt(usage: Usage) -> Spending:
    spending = Spending.of(usage)
    _receipts.get([]).append(spending)
    return spending
