"""The filters that the pages, the HTTP API, Python and MCP share, read from text as people write them."""

from collections.abc import Collection, Mapping

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.errors import InputError
from agentlens_otel.model import OUTCOMES
from agentlens_otel.moments import read_moment
from agentlens_otel.store.inbox import FEEDBACK, STATES, ResultFilter
from agentlens_otel.store.windows import Window
from agentlens_otel.text import one_line

CHOICES: dict[str, Collection[str]] = {"outcome": (*OUTCOMES, "any"), "feedback": FEEDBACK, "state": STATES}
# OTHER stands in the metrics for many values, and no stored run has it.
_NO_FILTER = {"", ".*", "All", "$__all", OTHER}
_LONGEST_VALUE = 300
_AS_GIVEN = ("evaluator", "version", "service", "agent", "feedback", "problem")


def read_value(name: str, text: str, choices: Collection[str] | None) -> str:
    """Empty if it filters nothing. `choices` is None where any text will do."""
    if len(text) > _LONGEST_VALUE:
        raise InputError(f"{name} is longer than {_LONGEST_VALUE} characters")
    if name == "q":
        return text
    if name in ("outcome", "state", "since") and text and (text in _NO_FILTER or text.lower() == "all"):
        # On the pages these three filter by default, so "no filter" has to be said.
        return "all" if name == "since" else "any"
    if text in _NO_FILTER:
        return ""
    if name == "in_category" and not all(text.partition(":")):
        raise InputError("in_category is a classifier and one of its categories, as in topic:billing")
    if choices is None:
        return text
    if text.lower() not in choices:
        raise InputError(unknown_name(name, one_line(text, 40), choices))
    return text.lower()


def read_window(given: Mapping[str, str], now: float, usual_since: str = "all") -> Window:
    end = "until" if "until" in given else "to"
    until = _read_time(end, given[end], now) if end in given else None
    start = "from" if "from" in given else "since"
    text = given.get(start, usual_since if until is None else "all")
    since = None if text == "all" else _read_time(start, text, now)
    if until is not None and (since or 0) >= until:
        raise InputError(f"{start!r} must be earlier than {end!r}")
    return Window(since, until)


def _read_time(name: str, text: str, now: float) -> float:
    try:
        return read_moment(text, now, milliseconds=name in ("from", "to"))
    except InputError as error:
        raise InputError(f"{name} {error}") from None


def result_filter(given: Mapping[str, str], window: Window, dimensions: Mapping[str, str]) -> ResultFilter:
    outcome = given.get("outcome", "any")
    classifier, _, category = given.get("in_category", "").partition(":")
    parts = [("tool", given.get("used_tool")), ("model", given.get("used_model")), (classifier, category)]
    return ResultFilter(
        window,
        OUTCOMES if outcome == "any" else [outcome],
        dimensions={name: value for name, value in dimensions.items() if value},
        text=given.get("q", ""),
        state=given.get("state", "any"),
        parts=[(factor, value) for factor, value in parts if value],
        **{name: given.get(name, "") for name in _AS_GIVEN},
    )
