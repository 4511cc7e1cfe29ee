"""Reading a page's filters from its URL, as people and Grafana write them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from agentlens_otel.errors import InputError
from agentlens_otel.model import OUTCOMES
from agentlens_otel.settings import unknown_name
from agentlens_otel.store.inbox import FEEDBACK, STATES, Wanted
from agentlens_otel.store.windows import Window
from agentlens_otel.text import one_line
from agentlens_otel.web.exchange import Visit

USUAL_SINCE = "7d"
AGES = {
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "all": "All time",
}
_NO_FILTER = {"", ".*", "All", "$__all"}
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
    "criterion",
    "tool",
    "since",
    "from",
    "to",
    *_CHOICES,
)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 30 * 86400, "y": 365 * 86400}
_YEAR_3000 = 32_503_680_000
_LONGEST_VALUE = 300


@dataclass(frozen=True, slots=True)
class Filters:
    """`given` holds the fields that filter something, ready to go into another URL."""

    given: Mapping[str, str]
    window: Window
    dimensions: Mapping[str, str]

    @classmethod
    def read(cls, visit: Visit, dimensions: Collection[str] = ()) -> Self:
        own = [name for name in dimensions if name not in (*_FIELDS, "page")]
        given = {}
        for name in (*_FIELDS, *own):
            text = visit.text(name)
            if len(text) > _LONGEST_VALUE:
                raise InputError(f"{name} is longer than {_LONGEST_VALUE} characters")
            if value := _value(name, text):
                given[name] = value
        return cls(given, _window(given, visit.now), {name: given.get(name, "") for name in own})

    def __getitem__(self, name: str) -> str:
        return self.given.get(name, "")

    @property
    def usual_outcome(self) -> str:
        """Failures, unless the runs are picked for some other reason."""
        return "any" if self["feedback"] or self["state"] in ("handled", "dataset") else "fail"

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
    def wanted(self) -> Wanted:
        return Wanted(
            self.window,
            OUTCOMES if self.outcome == "any" else [self.outcome],
            self["evaluator"],
            self["version"],
            self["service"],
            self["agent"],
            {name: value for name, value in self.dimensions.items() if value},
            self["q"],
            self["feedback"],
            self["state"] or "open",
        )


def _value(name: str, text: str) -> str:
    if name == "q":
        return text
    if name in ("outcome", "state", "since") and text and (text in _NO_FILTER or text.lower() == "all"):
        # These three filter by default, so "no filter" has to be said.
        return "all" if name == "since" else "any"
    if text in _NO_FILTER:
        return ""
    if name in _CHOICES:
        if text.lower() not in _CHOICES[name]:
            raise InputError(unknown_name(name, one_line(text, 40), _CHOICES[name]))
        return text.lower()
    return text


def _window(given: Mapping[str, str], now: float) -> Window:
    until = _moment("to", given["to"], now) if "to" in given else None
    start = "from" if "from" in given else "since"
    text = given.get(start, USUAL_SINCE if until is None else "all")
    since = None if text == "all" else _moment(start, text, now)
    if until is not None and (since or 0) >= until:
        raise InputError(f"{start!r} must be earlier than 'to'")
    return Window(since, until)


def _moment(name: str, text: str, now: float) -> float:
    if text == "now":
        return now
    if age := re.fullmatch(r"(?:now-)?([0-9]+(?:\.[0-9]+)?) ?([smhdwMy]|[SHDWY])", text):
        return max(0.0, now - float(age[1]) * (_SECONDS.get(age[2]) or _SECONDS[age[2].lower()]))
    try:
        if text.isdecimal() and name != "since":
            seconds = int(text) / 1000
        else:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds < _YEAR_3000:
        epoch = "" if name == "since" else ", milliseconds since 1970"
        raise InputError(
            f"{name} must be an age (24h, 7d){epoch} or a date (2026-12-01), not {one_line(text, 40)!r}"
        )
    return seconds
