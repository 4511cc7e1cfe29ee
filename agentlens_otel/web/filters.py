"""Reading a page's filters from its URL, as people and Grafana write them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from agentlens_otel.config.settings import nearest_name, unknown_name
from agentlens_otel.reading import ResultFilter, Window
from agentlens_otel.reading.filters import CHOICES, read_value, read_window, result_filter
from agentlens_otel.text import one_line
from agentlens_otel.web.exchange import PageRequest

USUAL_SINCE = "7d"
AGES = {
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "all": "All time",
}
_CHOICES = CHOICES | {"sort": ("worst", "newest")}
_FIELDS = (
    "q",
    "evaluator",
    "version",
    "service",
    "agent",
    "problem",
    "criterion",
    "tool",
    "used_tool",
    "used_model",
    "in_category",
    "since",
    "from",
    "to",
    *_CHOICES,
)
_OF_RESULTS = ("evaluator", "version", "problem", "criterion", "tool")
_MOST_FIELDS = 30


@dataclass(frozen=True, slots=True)
class Filters:
    """The filters of one request. `given` holds the fields that filter something, ready for another URL."""

    given: Mapping[str, str]
    window: Window
    dimensions: Mapping[str, str]

    @classmethod
    def read(cls, request: PageRequest, dimensions: Collection[str] = ()) -> Self:
        own = [name for name in dimensions if name not in (*_FIELDS, "page")]
        given = {}
        for name in (*_FIELDS, *own):
            if value := read_value(name, request.text(name), _CHOICES.get(name)):
                given[name] = value
        return cls(
            given, read_window(given, request.now, USUAL_SINCE), {name: given.get(name, "") for name in own}
        )

    def __getitem__(self, name: str) -> str:
        return self.given.get(name, "")

    @property
    def usual_outcome(self) -> str:
        """Failures, unless the runs are picked for some other reason."""
        is_picked = self["q"] or self["feedback"] or self["problem"]
        return "any" if is_picked or self["state"] in ("handled", "dataset") else "fail"

    @property
    def usual_state(self) -> str:
        """Whoever searches wants the run, handled or not."""
        return "any" if self["q"] else "open"

    @property
    def state(self) -> str:
        return self["state"] or self.usual_state

    @property
    def adds_complaints(self) -> bool:
        """Whether a thumbs-down lists a run of any outcome and age. It does unless results are asked for."""
        asks_for_results = any(self[name] for name in _OF_RESULTS) or self["outcome"] not in ("", "any")
        return not asks_for_results and self["feedback"] in ("", "down", "any")

    @property
    def outcome(self) -> str:
        return self["outcome"] or self.usual_outcome

    @property
    def slice(self) -> dict[str, str]:
        """The wanted service, agent and dimensions."""
        return {name: self[name] for name in ("service", "agent", *self.dimensions) if self[name]}

    @property
    def time(self) -> dict[str, str]:
        return {name: self[name] for name in ("since", "from", "to") if self[name]}

    @property
    def result_filter(self) -> ResultFilter:
        given = {**self.given, "outcome": self.outcome, "state": self.state}
        return result_filter(given, self.window, self.dimensions)


def misspelt_filters(request: PageRequest, dimensions: Collection[str]) -> list[str]:
    """A message for each. Other unknown fields are no mistake: links pick them up on their way."""
    known = (*_FIELDS, *dimensions, "page", "handled", "changes")
    return [
        unknown_name("filter", one_line(name, 40), known)
        for name in islice(request.fields, _MOST_FIELDS)
        if name not in known and nearest_name(name, known)
    ]
