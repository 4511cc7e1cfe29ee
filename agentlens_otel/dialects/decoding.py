"""Attribute values as data: JSON, JSON cut short by a limit, Python literals and flattened keys."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import orjson

CUT_MARK = " […cut by an attribute limit]"
_PLACEHOLDERS = frozenset({"", "{}", "[]", "null", '""', "__REDACTED__", "<elided>", "<not specified>"})
# Every placeholder is shorter.
PLACEHOLDER_CHARS = 20
_MAX_LITERAL_CHARS = 100_000
_JSON_OPENING = re.compile(r'[\[\s]*+\{\s*"|\[\s*"')
_LITERAL_OPENING = re.compile(r"\[*+\{'|\['")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+("?)|[\[\]{},]')
_HALF_A_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}$")
_DATA_URL = re.compile(r"data:(\w+)/[\w.+-]+;base64,[A-Za-z0-9+/=]+")
# How PNG, JPEG, GIF, RIFF, PDF and MP3 files begin in base64.
_BARE_BASE64 = re.compile(r'"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi|SUQz)[A-Za-z0-9+/=]{200,}')


def is_blank(value: Any) -> bool:
    """True for nothing, and for what instrumentations write in place of content they withhold."""
    if isinstance(value, str):
        return len(value) < PLACEHOLDER_CHARS and value.strip() in _PLACEHOLDERS
    return value is None or (isinstance(value, (list, tuple, dict)) and not value)


def without_media(text: str) -> str:
    if ";base64," in text:
        text = _DATA_URL.sub(lambda match: media_placeholder(match[1]), text)
    return _BARE_BASE64.sub('"[file]', text) if len(text) > 2000 else text


def media_placeholder(kind: str) -> str:
    return next((f"[{name}]" for name in ("image", "audio", "video") if name in kind.lower()), "[file]")


def decode(value: Any) -> Any:
    """The structure or quoted string that a text spells out; any other value as it is."""
    for _ in range(3):  # JSON is often encoded twice
        if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "[", '"'):
            break
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            return _mended(value) or _literal(value) or value
    return value


def is_cut_json(value: Any) -> bool:
    return parsed_unless_cut(value)[1]


def parsed_unless_cut(value: Any) -> tuple[Any, bool]:
    """The value, parsed if it is a whole JSON structure, and whether it is one that stops short."""
    if not isinstance(value, str) or not _JSON_OPENING.match(value):
        return value, False
    try:
        return orjson.loads(value), False
    except orjson.JSONDecodeError:
        return value, bool(_closings(value))


def _mended(text: str) -> Any:
    for candidate in _closings(text) if _JSON_OPENING.match(text) else ():
        try:
            return orjson.loads(candidate)
        except orjson.JSONDecodeError:
            continue
    return None


def _closings(text: str) -> list[str]:
    """Ways to end JSON that stops short: where it stops, or after its last whole item."""
    closers: list[str] = []
    whole, depth, inside_string = 0, 0, None
    for token in _JSON_TOKEN.finditer(text):
        mark = text[token.start()]
        if mark in "[{":
            closers.append("]" if mark == "[" else "}")
            whole, depth = token.end(), len(closers)
        elif mark in "]}":
            if len(closers) <= 1:
                return []
            closers.pop()
            whole, depth = token.end(), len(closers)
        elif mark == ",":
            whole, depth = token.start(), len(closers)
        elif not token[1]:
            inside_string = _HALF_A_PAIR.sub("", text[: token.end()]).rstrip("\ufffd") + CUT_MARK + '"'
            break
    last_item_kept = (inside_string or text) + "".join(reversed(closers))
    return [last_item_kept, text[:whole] + "".join(reversed(closers[:depth]))]


def _literal(text: str) -> Any:
    if len(text) > _MAX_LITERAL_CHARS or not _LITERAL_OPENING.match(text):
        return None
    try:
        return orjson.loads(orjson.dumps(ast.literal_eval(text), default=str))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path of keys and list positions, or None."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, (list, tuple)) and value else None
    return value


def first_of(mapping: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def unflatten(attributes: Mapping[str, Any], prefix: str) -> list[Any]:
    """The list that keys such as `<prefix>0.message.role` spell out."""
    tree: dict[str, Any] = {}
    for key in attributes:
        if key.startswith(prefix) and key[len(prefix) : len(prefix) + 1].isdecimal():
            *branches, leaf = key[len(prefix) :].split(".", 12)
            node = tree
            for branch in branches:
                if not isinstance(node.get(branch), dict):
                    node[branch] = {}
                node = node[branch]
            node.setdefault(leaf, attributes[key])
    listed = _with_lists(tree)
    return listed if isinstance(listed, list) else []


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
