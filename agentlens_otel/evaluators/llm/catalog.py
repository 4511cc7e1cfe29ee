"""Prices, context windows and shutdown dates from litellm's bundled list, read without its slow import."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import orjson

from agentlens_otel.config import SUGGESTED_MODEL, Api

OLLAMA = ("ollama", "ollama_chat")
# Providers that serve any model, and so have no entry in the list.
_OPEN_PROVIDERS = {"hosted_vllm", "huggingface", "litellm_proxy", "lm_studio", "ollama_chat", "openai_like"}
# These say which of the provider's interfaces to call, and are no part of the model's name.
_ROUTE = re.compile(r"^(converse|converse_like|invoke|responses|o_series|gpt5_series)/")
_WARNING_DAYS = 90
# These serve nothing else. They are named here because the list of an older litellm does not know them.
_DECISION_PROVIDERS = {"bespoke", "eu_jev", "laya", "nace", "strands_decider", "typesafe"}
_CHAT_MODES = ("chat", "responses")
_DECISION_MODES = ("evaluation", "decisions")
_UNLISTED_DECISION_TOKENS = 8192
# What fits in Ollama's limit on a request, 64 KiB.
_OLLAMA_DECISION_TOKENS = 16_384
# For the input and one question. The list has the limit on Jev's whole request, and nothing for Laya.
_DECISION_WINDOWS = {r"\bjev\b": 32_768, "^laya/multilingual": 1024, "^laya/": 512}


class ModelFacts(NamedTuple):
    """What litellm's list says about a model."""

    provider: str = ""
    # USD a token: input, output.
    price: tuple[float, float] | None = None
    context_tokens: int | None = None
    # Whether hidden reasoning may take part of the output budget.
    reasons: bool = False
    shutdown: date | None = None
    successor: str | None = None
    # How it can be asked. None where it is not listed, or can be asked either way.
    api: Api | None = None
    # For a model that can be asked either way, its price as a decision model.
    decision_price: tuple[float, float] | None = None

    def cost(self, input_tokens: float | None, output_tokens: float | None) -> float | None:
        if self.price is None or input_tokens is None or output_tokens is None:
            return None
        return input_tokens * self.price[0] + output_tokens * self.price[1]


def _date(text: object) -> date | None:
    try:
        return date.fromisoformat(str(text))
    except ValueError:
        return None


@cache
def _listed() -> dict[str, ModelFacts]:
    package = find_spec("litellm")
    if package is None or package.origin is None:
        return {}
    file = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    listed = {}
    for name, entry in orjson.loads(file.read_bytes()).items():
        if entry.get("mode") in (*_CHAT_MODES, *_DECISION_MODES):
            price = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
            is_either = "/v1/decisions" in (entry.get("supported_endpoints") or ())
            deciding = entry.get("input_cost_per_token_decisions", price[0])
            listed[name] = ModelFacts(
                entry.get("litellm_provider", ""),
                None if None in price else price,
                entry.get("max_input_tokens"),
                bool(entry.get("supports_reasoning")),
                _date(entry.get("deprecation_date")),
                entry.get("successor_model"),
                "decisions" if entry["mode"] in _DECISION_MODES else None if is_either else "chat",
                (deciding, 0.0) if is_either and deciding is not None else None,
            )
    return listed


@cache
def _providers() -> set[str]:
    return {each.provider for each in _listed().values()} | _OPEN_PROVIDERS | _DECISION_PROVIDERS


def _spellings(provider: str, name: str) -> Iterator[str]:
    """The names under which the list may hold a provider's model, the most exact first."""
    yield name
    yield (name := _ROUTE.sub("", name))
    if provider == "bedrock":
        # An ARN or a region may come first, and then the area of an inference profile, such as `eu.`.
        yield (name := name.rpartition("/")[2])
        yield name.partition(".")[2]
    elif provider in OLLAMA:
        yield name.partition(":")[0]
    elif name.startswith("ft:"):
        yield ":".join(name.split(":")[:2])


def _find(provider: str, name: str) -> ModelFacts | None:
    provider = "ollama" if provider in OLLAMA else provider
    for spelling in _spellings(provider, name):
        if found := _listed().get(f"{provider}/{spelling}"):
            return found
        if (found := _listed().get(spelling)) and found.provider.startswith(provider):
            return found
    return None


@lru_cache(maxsize=256)
def _named_in(deployment: str) -> ModelFacts | None:
    """The Azure model that a deployment is named after, as `prod-gpt-4o-mini` is."""
    names = [name.removeprefix("azure/") for name in _listed() if name.startswith("azure/")]
    for name in sorted(names, key=len, reverse=True):
        # People write `gpt-4.1` as `gpt-4-1` or `gpt41`, and neither of those is `gpt-4`.
        spelled = "[-_.]?".join(map(re.escape, re.split("[-.]", name)))
        if re.search(rf"(?<![a-z0-9]){spelled}(?![a-z]|[-_.]?\d)", deployment, re.I):
            # The name does not tell the version, and each version has its own last day.
            return _listed()[f"azure/{name}"]._replace(shutdown=None)
    return None


def facts(model: str, base_model: str | None = None) -> ModelFacts:
    """`base_model` is the model behind a name of the user's own, such as that of a deployment."""
    provider, slash, name = model.partition("/")
    found = _find(provider, name) if slash else _listed().get(model)
    if not slash:
        provider = found.provider if found else ""
    if base_model:
        base_provider, _, base_name = base_model.partition("/")
        base = _find(provider, base_model) or _listed().get(base_model) or _find(base_provider, base_name)
        found = base or found
    elif found is None and provider == "azure":
        found = _named_in(name)
    found = (found or ModelFacts())._replace(provider=provider if provider in _providers() else "")
    if provider in _DECISION_PROVIDERS:
        return found._replace(api="decisions")
    return found._replace(price=(0.0, 0.0)) if provider in OLLAMA else found


def decision_window(model: str, known: ModelFacts) -> int:
    """The tokens that a decision model reads, of the input and one question."""
    limits = [tokens for name, tokens in _DECISION_WINDOWS.items() if re.search(name, model)][:1]
    if known.context_tokens:
        limits.append(
            min(known.context_tokens, _OLLAMA_DECISION_TOKENS if known.provider in OLLAMA else 2**31)
        )
    return min(limits, default=_UNLISTED_DECISION_TOKENS)


def shutdown_warning(model: str, now: float, base_model: str | None = None) -> str | None:
    """What to tell the user if the provider shuts the model down within 90 days, or has done so."""
    today = datetime.fromtimestamp(now, UTC).date()

    def ends_soon(known: ModelFacts) -> bool:
        return known.shutdown is not None and (known.shutdown - today).days <= _WARNING_DAYS

    model = canonical(model)
    known = facts(model, base_model)
    if known.shutdown is None or not ends_soon(known):
        return None
    others = [SUGGESTED_MODEL]
    if known.successor:
        provider = model.partition("/")[0] if "/" in model else re.split("-|_converse", known.provider)[0]
        others.insert(0, f"{provider}/{known.successor.removeprefix(f'{provider}/')}")
    example = next((f", such as {other}" for other in others if not ends_soon(facts(other))), "")
    tense = "was" if known.shutdown < today else "will be"
    return (
        f"The judge model {model} {tense} shut down on {known.shutdown}, by litellm's list of models. "
        f"Set judge.model, or the judge's own model, to another{example}."
    )


def canonical(model: str) -> str:
    """Turn `provider:model` into `provider/model`. Other colons, as in `llama3:8b`, are part of the name."""
    provider, colon, rest = model.strip().partition(":")
    return f"{provider}/{rest}" if colon and provider in _providers() else model.strip()
