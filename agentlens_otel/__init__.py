"""Judge AI agent runs from their OpenTelemetry traces. Names here are public; they load when first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "model": ["Case", "EvalResult", "Message", "Run", "ToolCall"],
    "store.cache": ["JudgeCache"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
