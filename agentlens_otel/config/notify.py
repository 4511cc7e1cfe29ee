"""`notify:`, the places that are told when something needs a person. docs/alerts.md describes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from agentlens_otel.config.settings import Section, unknown_name

EventKind = Literal["alarm", "stalled", "budget", "digest", "problem"]
# The most urgent first.
EVENT_KINDS: tuple[EventKind, ...] = ("alarm", "stalled", "budget", "digest", "problem")


def _events(given: Any) -> Any:
    names = [given] if isinstance(given, str) else given
    for name in names if isinstance(names, list) else ():
        if name not in EVENT_KINDS:
            raise ValueError(unknown_name("event", name, EVENT_KINDS))
    return names


class NotifySettings(Section):
    """One destination. Its URL is a secret."""

    url: str = Field(min_length=1, repr=False)
    events: Annotated[list[EventKind], BeforeValidator(_events)] = Field(
        default=["alarm", "problem", "stalled", "budget"]
    )
    per_hour: PositiveInt = 20
    # Whether a message may hold words that come from runs, such as a problem's name.
    content: bool = False
    digest_hour: int = Field(default=8, ge=0, le=23)


def _entries(given: Any) -> Any:
    """A URL by itself stands for an entry, and one entry for a list."""
    entries = given if isinstance(given, list) else [given]
    # The message for an unknown key would repeat it.
    if any("//" in str(key) for each in entries if isinstance(each, Mapping) for key in each):
        raise ValueError(
            "a URL stands where a key should be; write `- url: ...`, with a space after the colon"
        )
    return [{"url": each} if isinstance(each, str) else each for each in entries]


Destinations = Annotated[list[NotifySettings], BeforeValidator(_entries)]
