"""Reading an object that is nearly JSON: stray or single quotes, bare keys, comments, misplaced commas.

Repair libraries also complete an object that was cut off and choose between repeated keys, which would guess
a score. Here an object must close by itself, and every pair is kept.
"""

import json
import re
from typing import Any

_CLOSING = {'"': '"', "'": "'", "“": "”", "‘": "’"}  # noqa: RUF001
QUOTE = "[\"'“”‘’]"  # noqa: RUF001
# Models that write Chinese or Japanese slip into the wide colon and comma.
COLON, _COMMA = "[:\uff1a]", "[,\uff0c]"
# White space, with any comments in it.
_GAP = r"(?:\s++|//[^\n]{0,200}+\n|/\*[^*]{0,200}+\*/)*+"
KEY = rf"(?:{QUOTE}\w[\w -]{{0,40}}{QUOTE}|[A-Za-z_]\w{{0,40}})\s*+{COLON}"
_KEY = re.compile(rf"{_GAP}({KEY})\s*+")
_END = re.compile(rf"{_GAP}{_COMMA}?{_GAP}\}}")
# Without its comma, only a quoted key is taken for the start of the next pair.
_BETWEEN = re.compile(rf"{_GAP}(?:{_COMMA}|(?={QUOTE}))(?={_GAP}{KEY})")
_WORD = re.compile(r"[\w.+-]+")
_IN_TEXT = re.compile(rf"\\.|[{{}}]|{QUOTE}", re.S)
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\["'\\/n]""")


def read_object(text: str, start: int) -> tuple[list[tuple[str, Any]], int]:
    """The pairs of the object that opens at `start`, and where it ends. Raises ValueError."""
    pairs, position = [], start + 1
    while key := _KEY.match(text, position):
        name = re.sub(rf"{QUOTE}|{COLON}", "", key[1]).strip().lower()
        value, position = _value(text, key.end())
        pairs.append((name, value))
        if end := _END.match(text, position):
            return pairs, end.end()
        if not (between := _BETWEEN.match(text, position)):
            break
        position = between.end()
    raise ValueError("not an object")


def _value(text: str, start: int) -> tuple[Any, int]:
    if text[start : start + 1] in _CLOSING:
        return _string(text, start)
    if word := _WORD.match(text, start):
        return None if word[0] in ("null", "None") else word[0], word.end()
    return json.JSONDecoder(strict=False).raw_decode(text, start)


def _string(text: str, start: int) -> tuple[str, int]:
    """A string ends at the first quote after which the object goes on, outside any object that it quotes."""
    depth = 0
    for mark in _IN_TEXT.finditer(text, start + 1):
        depth = max(depth + (mark[0] == "{") - (mark[0] == "}"), 0)
        if mark[0] != _CLOSING[text[start]] or depth:
            continue
        if _END.match(text, mark.end()) or _BETWEEN.match(text, mark.end()):
            return _ESCAPE.sub(_unescaped, text[start + 1 : mark.start()]), mark.end()
    raise ValueError("the string does not end")


def _unescaped(escape: re.Match[str]) -> str:
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))
