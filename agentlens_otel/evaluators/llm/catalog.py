"""Prices and context windows from the list bundled with litellm, read without its slow import."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import orjson

# Providers that serve any model, and so have no entry in the list.
_OPEN_PROVIDERS = {"hosted_vllm", "huggingface", "litellm_proxy", "lm_studio", "ollama_chat", "openai_like"}


class ModelFacts(NamedTuple):
    provider: str = ""
    # USD a token: input, output.
    price: tuple[float, float] | None = None
    context_tokens: int | None = None
    # Whether hidden reasoning may take part of the output budget.
    reasons: bool = False

    def cost(self, input_tokens: float | None, output_tokens: float | None) -> float | None:
        if self.price is None or input_tokens is None or output_tokens is None:
            return None
        return input_tokens * self.price[0] + output_tokens * self.price[1]


@cache
def _listed() -> dict[str, ModelFacts]:
    package = find_spec("litellm")
    if package is None or package.origin is None:
        return {}
    file = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    listed = {}
    for name, entry in orjson.loads(file.read_bytes()).items():
        if entry.get("mode") in ("chat", "responses"):
            price = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
            listed[name] = ModelFacts(
                entry.get("litellm_provider", ""),
                None if None in price else price,
                entry.get("max_input_tokens"),
                bool(entry.get("supports_reasoning")),
            )
    return listed


@cache
def _providers() -> set[str]:
    return {each.provider for each in _listed().values()} | _OPEN_PROVIDERS


def facts(model: str) -> ModelFacts:
    provider, slash, bare = model.partition("/")
    found = _listed().get(model)
    if not slash:
        return found or ModelFacts()
    if found is None and bare in _listed() and _listed()[bare].provider.startswith(provider):
        found = _listed()[bare]
    found = (found or ModelFacts())._replace(provider=provider if provider in _providers() else "")
    return found._replace(price=(0.0, 0.0)) if provider in ("ollama", "ollama_chat") else found


def canonical(model: str) -> str:
    """Turn `provider:model` into `provider/model`. Other colons, as in `llama3:8b`, are part of the name."""
    provider, colon, rest = model.strip().partition(":")
    return f"{provider}/{rest}" if colon and provider in _providers() else model.strip()
