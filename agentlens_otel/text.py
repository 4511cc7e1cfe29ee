"""Making other people's text safe to encode and to show."""

import json
import re
from typing import Any

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_TERMINAL_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which UTF-8, protobuf or PostgreSQL refuse."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey instead of showing."""
    return _TERMINAL_CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def likelihood(probability: float) -> str:
    """As a percentage, which is never rounded to 0, 50 or 100 unless it is that."""
    for digits in range(4):
        shown = f"{probability * 100:.{digits}f}"
        if float(shown) not in (0, 50, 100) or abs(float(shown) - probability * 100) < 1e-7:
            break
    return f"{shown}%"


def as_text(value: Any) -> str:
    """Text as it is; anything else as JSON with sorted keys, so equal values read the same."""
    if isinstance(value, str):
        return value
    return json.dumps(json.loads(json.dumps(value, default=str)), ensure_ascii=False, sort_keys=True)


# Each is markup, a mention or part of a link in some chat program. Its stand-in looks much the same.
_LOOKALIKES = str.maketrans(
    "<>@#*`~|[]&\\", "\u2039\u203a\uff20\uff03\u2217\u02cb\u223c\u2223\uff3b\uff3d\uff06\u2216"
)


def inert(text: str, width: int = 100) -> str:
    """One line that no chat program or mail reader takes for markup, a mention or a link."""
    line = "".join(each for each in one_line(text, width) if each.isprintable()).translate(_LOOKALIKES)
    # An underscore inside a word is plain everywhere, and evaluators' names have them.
    line = re.sub(r"(?<![^\W_])_|_(?![^\W_])", "\uff3f", line)
    return re.sub(r"(?<=\w)\.(?=[^\W\d])", "\u2024", line).replace("://", ":\u2215\u2215")


def strict_json(value: Any) -> str:
    """A tool's result or an evaluator's details may hold NaN, which JSON has no word for. It becomes null."""
    try:
        return json.dumps(value, default=str, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))
