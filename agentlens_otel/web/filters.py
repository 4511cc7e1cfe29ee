"""Reading a page's filters from its URL, as people and Grafana write them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from agentlens_otel.config.settings import nearest_name, unknown_name
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.errors import InputError
from agentlens_otel.model import OUTCOMES
from agentlens_otel.moments import read_moment
from agentlens_otel.reading import FEEDBACK, STATES, ResultFilter, Window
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
# OTHER stands in the metrics for many values, and no stored run has it.
_NO_FILTER = {"", ".*", "All", "$__all", OTHER}
_CHOICES: dict[str, Collection[str]] = {
    "outcome": (*OUTCOMES, "any"),
    "feedback": FEEDBACK,
    "state": STATES,
    "sort": ("worst", "newest"),
}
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
_LONGEST_VALUE = 300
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
            text = request.text(name)
            if len(text) > _LONGEST_VALUE:
                raise InputError(f"{name} is longer than {_LONGEST_VALUE} characters")
            if value := _value(name, text):
                given[name] = value
        return cls(given, _window(given, request.now), {name: given.get(name, "") for name in own})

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
        classifier, _, category = self["in_category"].partition(":")
        parts = [("tool", self["used_tool"]), ("model", self["used_model"]), (classifier, category)]
        return ResultFilter(
            self.window,
            OUTCOMES if self.outcome == "any" else [self.outcome],
            self["evaluator"],
            self["version"],
            self["service"],
            self["agent"],
            {name: value for name, value in self.dimensions.items() if value},
            self["q"],
            self["feedback"],
            self.state,
            self["problem"],
            [(factor, value) for factor, value in parts if value],
        )


def misspelt_filters(request: PageRequest, dimensions: Collection[str]) -> list[str]:
    """A message for each. Other unknown fields are no mistake: links pick them up on their way."""
    known = (*_FIELDS, *dimensions, "page", "handled")
    return [
        unknown_name("filter", one_line(name, 40), known)
        for name in islice(request.fields, _MOST_FIELDS)
        if name not in known and nearest_name(name, known)
    ]


def _value(name: str, text: str) -> str:
    if name == "q":
        return text
    if name in ("outcome", "state", "since") and text and (text in _NO_FILTER or text.lower() == "all"):
        # These three filter by default, so "no filter" has to be said.
        return "all" if name == "since" else "any"
    if text in _NO_FILTER:
        return ""
    if name == "in_category" and not all(text.partition(":")):
        raise InputError("in_category is a classifier and one of its categories, as in topic:billing")
    if name in _CHOICES:
        if text.lower() not in _CHOICES[name]:
            raise InputError(unknown_name(name, one_line(text, 40), _CHOICES[name]))
        return text.lower()
    return text


def _window(given: Mapping[str, str], now: float) -> Window:
    until = _read_time("to", given["to"], now) if "to" in given else None
    start = "from" if "from" in given else "since"
    text = given.get(start, USUAL_SINCE if until is None else "all")
    since = None if text == "all" else _read_time(start, text, now)
    if until is not None and (since or 0) >= until:
        raise InputError(f"{start!r} must be earlier than 'to'")
    return Window(since, until)


def _read_time(name: str, text: str, now: float) -> float:
    try:
        return read_moment(text, now, milliseconds=name != "since")
    except InputError as error:
        raise InputError(f"{name} {error}") from None
