"""One model as a judge sees it: its name, its limits and price, and how to send it a request."""

import asyncio
import json
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from agentlens_otel.background import own_call
from agentlens_otel.config import SUGGESTED_MODEL, JudgeSettings
from agentlens_otel.evaluators.background import background, in_thread, on_loop
from agentlens_otel.evaluators.base import JudgeBusyError, JudgeSetupError
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.evaluators.llm.client import LLMRequest, LLMResponse, Usage
from agentlens_otel.evaluators.llm.failures import classify
from agentlens_otel.evaluators.llm.litellm_client import LiteLLMClient

UNLISTED_CONTEXT_TOKENS = 32_000
NO_MODEL = (
    f"no judge model is set; set judge.model or $AGENTLENS_JUDGE_MODEL, for example to {SUGGESTED_MODEL}"
)
# The keys of `judge.params` that change what a model answers, as opposed to how it is reached.
_SAMPLING_PARAMS = ("reasoning_effort", "seed", "temperature", "thinking", "top_k", "top_p")
# What surely fitted the smallest window that Ollama has had by default, 2,048 tokens.
_OLLAMA_UNCUT_BYTES = 5000


class Endpoint:
    def __init__(
        self, settings: JudgeSettings, model: str | None, client: Any, overrides: dict[str, Any]
    ) -> None:
        """`overrides` are the judge's own `temperature` and `max_tokens`, where it sets them."""
        configured = settings.resolve_model()
        configured = configured and catalog.canonical(configured)
        self._client, self._requested = client, model
        if client is not None:
            self.model: str | None = model or str(getattr(client, "model", None) or type(client).__qualname__)
        else:
            self.model = self._requested = catalog.canonical(model) if model else configured
        self._slots_key = (configured, settings.api_base, settings.concurrency)
        if client is None and self.model and configured and self.model != configured:
            settings = _for_other_model(settings, self.model, configured)
        self._settings = settings
        self._params = settings.params | overrides
        self._litellm = LiteLLMClient(self.model or "", settings)

    @cached_property
    def identity(self) -> str:
        """The model, with any setting that makes it answer differently."""
        sampling = {name: self._params[name] for name in _SAMPLING_PARAMS if name in self._params}
        return f"{self.model} {json.dumps(sampling, default=str)}" if sampling else self.model or ""

    def cache_identity(self, prompt: str) -> str:
        """Earlier releases sent Ollama no window, so their verdicts on long prompts must not be found."""
        was_cut = self._is_ollama and not self._params.get("num_ctx")
        if was_cut and len(prompt.encode()) > _OLLAMA_UNCUT_BYTES:
            return f"{self.identity} whole prompt"
        return self.identity

    @property
    def _is_ollama(self) -> bool:
        return self._client is None and self.facts.provider in catalog.OLLAMA

    @property
    def base_model(self) -> str | None:
        """The model behind a deployment, from either of the places where litellm takes it."""
        info = self._params.get("model_info")
        named = self._params.get("base_model") or (isinstance(info, dict) and info.get("base_model"))
        return str(named) if named else None

    @cached_property
    def facts(self) -> catalog.ModelFacts:
        listed, price = catalog.facts(self.model or "", self.base_model), self._settings.price
        return listed._replace(price=(price.input / 1e6, price.output / 1e6)) if price else listed

    @property
    def context_tokens(self) -> int:
        chosen = [self._settings.context_tokens, self._params.get("num_ctx") if self._is_ollama else None]
        given = [int(str(window)) for window in chosen if str(window).isdecimal() and window]
        return min(given, default=self.facts.context_tokens or UNLISTED_CONTEXT_TOKENS)

    @property
    def max_tokens(self) -> int:
        chosen = self._params.get("max_tokens") or self._params.get("max_completion_tokens")
        return int(chosen or min(8192 if self.facts.reasons else 2048, self.context_tokens // 4))

    async def send(self, request: LLMRequest, caller: asyncio.AbstractEventLoop) -> LLMResponse:
        """Call on the background loop. Raises JudgeBusyError, JudgeSetupError or CallFailedError."""
        if self.model is None:
            raise JudgeSetupError(NO_MODEL)
        temperature = self._params.get("temperature", 0)
        request = replace(request, model=self._requested, temperature=temperature, max_tokens=self.max_tokens)
        slots = background().slots.setdefault(self._slots_key, asyncio.Semaphore(self._settings.concurrency))
        try:
            async with slots:
                with own_call():
                    if self._client is None:
                        return self._priced(await self._litellm.acomplete(request, self.context_tokens))
                    async with asyncio.timeout(self._settings.timeout):
                        return self._priced(await self._ask_client(request, caller))
        except Exception as error:
            raise classify(error, self.model) from None

    async def _ask_client(self, request: LLMRequest, caller: asyncio.AbstractEventLoop) -> Any:
        """The user's async client runs on the user's loop, which its connections may belong to."""
        blocking = caller is background().loop and hasattr(self._client, "complete")
        if blocking or not hasattr(self._client, "acomplete"):
            return await asyncio.wrap_future(in_thread(partial(self._client.complete, request)))
        if caller.is_closed():
            raise JudgeBusyError("the event loop that asked the judge is closed", "cancelled")
        return await on_loop(caller, self._client.acomplete(request))

    def _priced(self, response: Any) -> LLMResponse:
        """Also takes a look-alike, such as the response class of AgentLens, which has no finish reason."""
        usage = getattr(response, "usage", None) or Usage()
        by_price = self.facts.cost(usage.input_tokens, usage.output_tokens)
        ours_wins = usage.cost_usd is None or (self._settings.price and by_price is not None)
        return LLMResponse(
            response.content,
            usage=Usage(usage.input_tokens, usage.output_tokens, by_price if ours_wins else usage.cost_usd),
            model=getattr(response, "model", None) or self.model,
            finish_reason=getattr(response, "finish_reason", None),
        )


def _for_other_model(settings: JudgeSettings, model: str, configured: str) -> JudgeSettings:
    """Price, window and base model are the configured model's; address, key and params its provider's."""
    unset: dict[str, Any] = {"price": None, "context_tokens": None}
    unset["params"] = {
        name: value for name, value in settings.params.items() if name not in ("base_model", "model_info")
    }
    providers = {catalog.facts(each).provider or "openai" for each in (model, configured)}
    if len(providers) > 1:
        unset |= {"api_base": None, "api_key_env": None, "params": {}}
    return settings.model_copy(update=unset)
