"""Reading a point in time, as it is written in an option or a URL."""

import re
from datetime import UTC, datetime

from agentlens_otel.errors import InputError
from agentlens_otel.text import one_line

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_MONTH = 30 * 86400
_YEAR_3000 = 32_503_680_000


def read_moment(text: str, now: float, *, milliseconds: bool = False) -> float:
    """An age (`7d`, `now-7d`) or an ISO date or time (UTC unless it says otherwise), as Unix seconds.

    With `milliseconds`, a bare number counts those since 1970.
    """
    text = text.strip()
    if text == "now":
        return now
    if age := re.fullmatch(r"(now-)?([0-9]+(?:\.[0-9]+)?) ?([smhdwy])", text, re.IGNORECASE | re.ASCII):
        # Only in Grafana's spelling does a capital M mean months.
        unit = _MONTH if age[1] and age[3] == "M" else _SECONDS[age[3].lower()]
        return max(0.0, now - float(age[2]) * unit)
    try:
        if milliseconds and text.isdecimal():
            seconds = int(text) / 1000
        else:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds < _YEAR_3000:
        epoch = ", milliseconds since 1970" if milliseconds else ""
        raise InputError(
            f"must be an age (90m, 24h, 7d){epoch} or a date (2026-12-01), not {one_line(text, 40)!r}"
        )
    return seconds
