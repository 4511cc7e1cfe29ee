"""The tokens and money that a model call used."""

import math
from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.view import SpanView, found

_KEYS = {
    "input_tokens": (
        *("input_tokens", "prompt_tokens", "input", "inputTokens", "promptTokens"),
        *("promptTokenCount", "prompt_token_count"),
    ),
    "output_tokens": (
        *("output_tokens", "completion_tokens", "output", "outputTokens", "completionTokens"),
        *("candidatesTokenCount", "candidates_token_count"),
    ),
}
_BESIDE_OUTPUT = ("thoughtsTokens", "thoughtsTokenCount", "thoughts_token_count")
# Anthropic and Bedrock count these beside the input, where OpenAI and Gemini count them within it.
_BESIDE_INPUT = (
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
    *("cacheReadInputTokens", "cacheWriteInputTokens"),
)
_CACHE_FIELDS: tuple[Field, ...] = ("cache_read_tokens", "cache_write_tokens")


def tokens(call: Sequence[SpanView], field: Field) -> int | None:
    """All the tokens in or out, cached and reasoning ones included."""
    count = found(call, field, _amount)
    if count and field == "input_tokens":
        # The convention includes cached tokens. Where they outnumber the input, it was not followed.
        cached = sum(each[0] for name in _CACHE_FIELDS if (each := found(call, name, _amount)))
        return int(count[0] + cached if cached > count[0] else count[0])
    count = count or found(call, "usage", lambda usage: _summed(decode(usage), field))
    return int(count[0]) if count else None


def _summed(usage: dict[str, Any], field: Field) -> float | None:
    counts = {key: value for key, value in usage.items() if isinstance(value, (int, float))}
    side = field.removesuffix("_tokens")
    stated = first_of(usage, *_KEYS[field])
    if side in counts:
        # Langfuse's counts do not overlap, and each names its side.
        beside = sum(
            count for key, count in counts.items() if side in key.lower() and key not in _KEYS[field]
        )
    elif side == "input":
        beside = sum(counts.get(key, 0) for key in _BESIDE_INPUT)
    else:
        beside = first_of(counts, *_BESIDE_OUTPUT) or 0
    # A total that the two plain counts make up shows that they already hold the rest.
    plain = sum(first_of(counts, *keys) or 0 for keys in _KEYS.values())
    is_included = first_of(counts, "total", "total_tokens", "totalTokens") == plain and beside <= float(
        stated
    )
    return _amount(float(stated) + (0 if is_included else beside))


def cost(call: Sequence[SpanView]) -> float | None:
    paid = found(call, "cost", lambda value: _amount(_total_cost(decode(value))))
    return paid[0] if paid else None


def _total_cost(stated: Any) -> Any:
    if isinstance(stated, dict) and stated and "total" not in stated:
        return sum(stated.values())
    return dig(stated, "total") if isinstance(stated, dict) else stated


def _amount(value: Any) -> float | None:
    number = float(value)
    return number if math.isfinite(number) and 0 <= number < 1e12 else None
