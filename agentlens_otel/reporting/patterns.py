"""Telling, without a model, that two reasons are the same but for their particulars."""

import re
from typing import Any

from agentlens_otel.text import one_line

_LONGEST = 160
# In the order they are applied.
_MASKS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), mask)
    for pattern, mask in (
        (r"\b[a-z][a-z+]{1,20}://\S+", "<url>"),
        (r"\[\w+ \d+\]|[\w.+-]{1,64}@[\w.-]{1,255}\w", "<value>"),
        # An apostrophe inside a word opens and closes nothing. A value that was cut off runs to the end.
        (r"""(?<!\w)(['"`])(?:\\.|(?!\1(?!\w)).)*(?:\1|$)|\u201c[^\u201d]*\u201d?""", "<value>"),
        (r"\{.*\}|\{.*$", "<value>"),
        (
            r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b[a-z]{2,8}_(?=\w*[A-Z0-9])[A-Za-z0-9]{10,}\b",
            "<id>",
        ),
        (r"(?<![\w<])[-+$\u20ac\u00a3]?\d(?:[\d,.:/-]*\d)?(?:%|[a-z]{1,3}\b|\b)", "<n>"),
        (r"(?<![\w<])#?(?=[\w-]*\d[\w-]*\d)\w[\w-]*", "<id>"),
        # A list of them is one, however long.
        (
            r"<(?:n|id|value|url)>(?:(?:, ?| and |; )<(?:n|id|value|url)>)+",
            lambda found: found[0].partition(">")[0] + ">",
        ),
        (r" \((?:and )?\+?<n> more\)|,? and <n> more", ""),
    )
]


def pattern_of(reason: str) -> str:
    """The reason with its ids, numbers and quoted values masked."""
    text = one_line(reason, 1000)
    for pattern, mask in _MASKS:
        text = pattern.sub(mask, text)
    return one_line(text, _LONGEST) or "no reason given"


def likeness(pattern: str) -> str:
    """Equal for patterns that differ only in their kinds of mask, or in a plural that a number brings."""
    return re.sub(r"<\w+>", "_", re.sub(r"(<n> \w+?)s\b", r"\1", pattern)).casefold()
