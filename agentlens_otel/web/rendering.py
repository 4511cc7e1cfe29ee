"""The template engine, and the ways in which templates write values."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from agentlens_otel.config import SUGGESTED_MODEL
from agentlens_otel.text import likelihood, one_line, printable
from agentlens_otel.trust.intervals import Interval
from agentlens_otel.web.assets import asset
from agentlens_otel.web.exchange import Page, conversation_url, run_field, run_url, url
from agentlens_otel.web.filters import AGES, USUAL_SINCE

_GRADE = re.compile(r"^judge (?:score [^:()]{1,20}\([^:()]{1,20}\)|verdict \w+): (?=\S)")


def render(page: Page, **shared: Any) -> str:
    return _environment().get_template(page.template).render({**shared, **page.values})


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        url=url,
        conversation_url=conversation_url,
        asset=asset,
        AGES=AGES,
        USUAL_SINCE=USUAL_SINCE,
        suggested_model=SUGGESTED_MODEL,
    )
    ways = (
        ago,
        bounds,
        count,
        dollars,
        duration,
        gist,
        moment,
        one_line,
        percent,
        pretty,
        likelihood,
        run_field,
        run_url,
    )
    environment.filters.update({way.__name__: way for way in ways})
    return environment


def _shown(value: Any) -> Any:
    """Text may hold characters that reorder the page around it, or that UTF-8 refuses. Markup is our own."""
    return "" if value is None else printable(value) if type(value) is str else value


def count(number: float, noun: str = "") -> str:
    return f"{number:,.0f} {noun}{'s' if noun and number != 1 else ''}".strip()


def percent(share: float) -> str:
    """Never rounds a failure away."""
    return f"{min(share, 0.999) if share < 1 else share:.1%}".replace("100.0", "100")


def bounds(rate: Interval) -> str:
    return f"{rate.low * 100:.1f}\N{EN DASH}{rate.high * 100:.1f}".replace("100.0", "100")


def dollars(amount: float) -> str:
    """Sums of floats leave specks, of either sign."""
    amount = max(0.0, round(amount, 9))
    if 0 < amount < 0.0001:
        # A decision model's verdict costs this little.
        return f"${max(amount, 0.000001):.6f}"
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:,.0f} min"


def gist(reason: str | None) -> str:
    """A reason for a list, without the grade that a judge's starts with."""
    return one_line(_GRADE.sub("", reason or ""), 200)


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def ago(at: float, now: float) -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if now - at >= seconds:
            return f"{(now - at) // seconds:.0f} {unit} ago"
    return "just now"


def pretty(value: Any) -> str:
    """Text as it is. Anything else as JSON: on one line if that is short, else indented."""
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)
