"""Digests of what can change a verdict. They must be the same in every process."""

import hashlib
import inspect
import json
import re
import sysconfig
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any

from agentlens_otel.evaluators.base import Evaluator

_MAX_DEPTH = 30
# Python shortens the `repr` of a longer pattern.
_PATTERN_CHARS_SHOWN = 200
_VALUE_TYPES = (re.Pattern, str, set, frozenset, dict, list, tuple)
_NOT_A_SETTING = re.compile(r"^_|(key|token|secret|password|headers|id)$", re.IGNORECASE)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(parts, ())).encode()).hexdigest()[:12]


def code_digest(function: Callable[..., Any], within: tuple[int, ...] = ()) -> str:
    """A function's text, with the values that it closes over, was given, or holds as an object."""
    within = (*within, id(function))
    if isinstance(function, partial):
        given = _plain((function.args, function.keywords), within)
        return digest(code_digest(function.func, within), *given)
    target = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(inspect.unwrap(target), "__code__", None)
    if code is None:
        return digest(_name(function))
    try:
        text = inspect.getsource(code)
    except OSError:
        # Typed at a prompt.
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        text = digest(code.co_code.hex(), code.co_names, constants)
    held = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):
            held.append(cell.cell_contents)
    defaults = [
        *(getattr(target, "__defaults__", None) or ()),
        *(getattr(target, "__kwdefaults__", None) or {}).values(),
    ]
    # A default that is written out is in the text already.
    held += [each for each in defaults if str(each).replace("'", '"') not in text.replace("'", '"')]
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else function
    if owner is not None and (fields := _fields(owner)):
        held.append(fields)
    wrapped = getattr(function, "__wrapped__", None)
    return digest(text, _plain([each for each in held if each is not None and each is not wrapped], within))


def _plain(value: Any, within: tuple[int, ...]) -> Any:
    """The JSON that stands for a value. `within` has the ids of what holds it, so that a cycle ends."""
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in within or len(within) > _MAX_DEPTH:
        return _name(value)
    inner = (*within, id(value))
    if isinstance(value, Evaluator):
        return value.version
    if isinstance(value, set | frozenset):
        return sorted(_text(each, inner) for each in value)
    if isinstance(value, list | tuple | deque):
        return [_plain(each, inner) for each in value]
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, str | int | float) else _text(key, inner): _plain(each, inner)
            for key, each in value.items()
        }
    # A method such as `pattern.search` or `words.__contains__` stands for the value that it is bound to.
    if inspect.isroutine(value) and isinstance(owner := getattr(value, "__self__", None), _VALUE_TYPES):
        return [_name(value), _plain(owner, inner)]
    if isinstance(value, partial) or (inspect.isroutine(value) and _is_users(value)):
        return code_digest(value, within)
    if isinstance(value, re.Pattern) and len(repr(value.pattern)) > _PATTERN_CHARS_SHOWN:
        return [value.pattern, value.flags]
    if isinstance(value, type) or inspect.isroutine(value):
        return _name(value)
    if isinstance(value, SimpleNamespace) or (not isinstance(value, Enum) and _is_users(type(value))):
        return [_name(value), _plain(_fields(value), inner)]
    if not callable(value) and " at 0x" not in repr(value):
        return repr(value)
    # An installed class may be a client, whose keys and connections change without changing a verdict.
    settings = {
        name: each
        for name, each in _fields(value).items()
        if isinstance(each, str | int | float | list | tuple | set | dict) and not _NOT_A_SETTING.search(name)
    }
    return [_name(value), _plain(settings, inner)] if settings else _name(value)


def _text(value: Any, within: tuple[int, ...]) -> str:
    return repr(value) if " at 0x" not in repr(value) else json.dumps(_plain(value, within))


def _name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _fields(owner: Any) -> dict[str, Any]:
    slots = (name for each in type(owner).__mro__ for name in getattr(each, "__slots__", ()))
    names = sorted({*getattr(owner, "__dict__", ()), *slots})
    return {name: getattr(owner, name, None) for name in names if not name.startswith("__")}


def _is_users(code: Any) -> bool:
    module = inspect.getmodule(code)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return bool(
        file and not file.startswith(_INSTALLED) and not module.__name__.startswith("agentlens_otel.")
    )
