"""Checks of what a run used up. Within the limit scores 1; over it, limit / actual."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from agentlens_otel.evaluators.checks.check import Check, Finding
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.model import Case, Run


def _within(actual: float, limit: float, used: str, allowed: str) -> Finding:
    details = {"actual": actual, "limit": limit}
    if actual <= limit:
        return Finding(True, f"{used}, within the limit of {allowed}", 1.0, details)
    return Finding(False, f"{used}, over the limit of {allowed}", limit / actual, details)


@dataclass(frozen=True)
class MaxSteps(Check):
    """At most `value` model calls."""

    kind = "max_steps"
    value: NonNegativeInt

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if (steps := run.steps) is None:
            return Finding(None, "the number of model calls is unknown")
        return _within(steps, self.value, f"{steps} model call{'' if steps == 1 else 's'}", str(self.value))


@dataclass(frozen=True)
class CostBudget(Check):
    """At most `max_usd`, by the cost that the run reports, or else by its tokens at list price."""

    kind = "cost_budget"
    max_usd: NonNegativeFloat
    _: KW_ONLY
    on_unknown: Literal["fail", "pass", "skip"] = "fail"

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        cost, basis = run.cost_usd, ""
        if cost is None and run.model:
            cost, basis = catalog.facts(run.model).cost(run.input_tokens, run.output_tokens), " at list price"
        # What arrived of an incomplete run gives only a lower bound.
        if cost is None or (run.incomplete and cost <= self.max_usd):
            passed = {"fail": False, "pass": True, "skip": None}[self.on_unknown]
            return Finding(passed, f"the run's cost is unknown (on_unknown: {self.on_unknown})")
        return _within(round(cost, 12), self.max_usd, f"cost ${cost:.6g}{basis}", f"${self.max_usd:g}")


@dataclass(frozen=True)
class LatencyBudget(Check):
    """At most `max_ms` from the run's start to its end."""

    kind = "latency_budget"
    max_ms: NonNegativeFloat

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        latency = run.latency_ms
        if latency is None and run.start_ns is not None:
            return Finding(False, "the run never finished")
        if latency is None or (run.incomplete and latency <= self.max_ms):
            return Finding(None, "the run's duration is unknown")
        return _within(latency, self.max_ms, f"took {latency:.0f} ms", f"{self.max_ms:.0f} ms")
