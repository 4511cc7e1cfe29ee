"""The part of admitting runs that needs no store, and so holds no lock: their checks, and their judges."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from agentlens_otel.evaluators.evaluator_set import Checked
from agentlens_otel.evaluators.llm.accounting import Account
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import Run, Span
from agentlens_otel.sampling.choices import Candidate
from agentlens_otel.sampling.randomness import upstream_probability
from agentlens_otel.store.results import Kept, StoredRun
from agentlens_otel.store.slices import Slice, slice_of

# What is kept of a run's attributes for `when`. Longer values are content, which is kept in the run.
_ATTRIBUTES = 200
_ATTRIBUTE_CHARACTERS = 128
_SECRET = re.compile(r"authorization|cookie|password|secret|api.?key|token$|url\.(full|query)", re.IGNORECASE)
_STORED_FIELDS = [each.name for each in fields(Run) if each.compare]


@dataclass(slots=True)
class Decided:
    """A checked run that is ready to be committed, under the policy that checked it."""

    policy: Policy
    checked: Checked
    slice: Slice

    @property
    def run(self) -> Run:
        return self.checked.run

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.run, self.checked.check_failed, [judge.name for judge in self.checked.judges])

    @property
    def upstream(self) -> float | None:
        """Its chance of having reached us, if the trace says."""
        top = _top_span(self.run)
        return upstream_probability(top.trace_state) if top else None

    def past_time(self, now: float) -> float | None:
        """The time that an imported run counts under. None for a live one, which counts as it arrives."""
        return min(own_time(self.run), now) if self.policy.is_import else None

    def stored(self, kept: Kept, now: float) -> StoredRun:
        top, redactor = _top_span(self.run), self.policy.evaluators.redactor
        resource = {
            key: value
            for key, value in (top.resource.items() if top else ())
            if isinstance(value, str | int | float)
        }
        attributes = redactor.attributes(_short_attributes(self.run, resource))
        return StoredRun(
            redactor.run(self.run), self.past_time(now) or now, self.slice, resource, kept, attributes
        )


def own_time(run: Run) -> float:
    """When it ended, which is when it would have arrived."""
    return max(run.end_ns or 0, run.start_ns or 0) / 1e9


def decide(
    policy: Policy,
    runs: Sequence[Run],
    account_of: Callable[[str], Account],
    while_waiting: Callable[[], object],
) -> list[Decided]:
    dimensions = policy.config.dimensions
    return [
        Decided(policy, checked, slice_of(checked.run, dimensions))
        for checked in policy.evaluators.check(runs, account_of, while_waiting)
    ]


def read_whole(runs: Sequence[Run]) -> None:
    """Decode all that is stored of these runs.

    Taking one field at a time keeps its code in the CPU's caches, which saves a fifth of storing them.
    """
    for name, run in product(_STORED_FIELDS, runs):
        getattr(run, name)


def _short_attributes(run: Run, resource: dict[str, Any]) -> dict[str, Any]:
    """Flattened messages have the longest keys, so they are the first to be left out."""
    short = {
        key: value
        for key, value in run.attributes.items()
        if isinstance(value, int | float) or (isinstance(value, str) and len(value) <= _ATTRIBUTE_CHARACTERS)
        if resource.get(key) != value and len(key) <= _ATTRIBUTE_CHARACTERS and not _SECRET.search(key)
    }
    return {key: short[key] for key in sorted(short, key=len)[:_ATTRIBUTES]}


def _top_span(run: Run) -> Span | None:
    """Or, if it never arrived, another span of the run."""
    return next(
        (span for span in run.spans if span.span_id == run.span_id), run.spans[0] if run.spans else None
    )
