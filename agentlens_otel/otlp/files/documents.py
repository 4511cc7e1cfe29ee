"""The JSON documents in a stream: one, one a line, or indented ones after each other."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from agentlens_otel.errors import InputError
from agentlens_otel.otlp.from_json import parse_json

_LINE_OF_MANY = re.compile(r'\{"[^\n]*\n\s*(?<=\n)(?:\{|$)')
_BLANK = re.compile(r"\s*")


def read_documents(lines: Iterable[str], name: str) -> Iterator[tuple[int, Any]]:
    """Each document with the line it starts on. Only one document is held at a time."""
    pending: list[str] = []
    start, retry_at = 0, 0
    for number, line in enumerate(lines, 1):
        if pending and line.startswith("{") and not _wants_a_value(pending):
            # Without this, one broken line would keep all the rest of the file in memory.
            yield from _split("".join(pending), start, name)
            pending = []
        if pending:
            pending.append(line)
            # An indented document ends with a bracket in the first column. In one that is not indented
            # any bracket may, so the tries are spaced out to keep the work linear.
            if line[0] not in "}]" or len(pending) < retry_at:
                continue
        elif line.strip():
            pending, start, retry_at = [line], number, 0
        else:
            continue
        try:
            document = parse_json("".join(pending).encode())
        except orjson.JSONDecodeError:
            retry_at = 2 * len(pending)
        else:
            pending = []
            yield start, document
    yield from _split("".join(pending), start, name)


def _wants_a_value(lines: list[str]) -> bool:
    return next(text for line in reversed(lines) if (text := line.rstrip()))[-1] in "[,:"


def _split(text: str, line: int, name: str) -> Iterator[tuple[int, Any]]:
    """What the lines did not divide. The standard decoder finds where a document ends, or breaks.

    It also takes the NaN that Python's exporters write, but only `parse_json` mends half an emoji.
    """
    decoder, first_line, position = json.JSONDecoder(parse_constant=lambda _: None), line, 0
    while blank := _BLANK.match(text, position):
        if (begin := blank.end()) == len(text):
            return
        line += text.count("\n", position, begin)
        try:
            document, position = decoder.raw_decode(text, begin)
        except json.JSONDecodeError as error:
            # A line of JSON Lines that stops short is noticed only on a later one.
            where = line if _LINE_OF_MANY.match(text, begin) else first_line + error.lineno - 1
            raise InputError(f"{name}, line {where}: broken JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise InputError(f"{name}, line {line}: JSON nested too deeply, or a number too long") from None
        with suppress(orjson.JSONDecodeError):
            document = parse_json(text[begin:position].encode())
        yield line, document
        line += text.count("\n", begin, position)
