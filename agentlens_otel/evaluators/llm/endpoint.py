"""One model as a judge sees it: its name, its limits and price, and how to send it a request."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from agentlens_otel.background import own_call
from agentlens_otel.config import SUGGESTED_MODEL, Api, JudgeSettings
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.background import background, in_thread, on_loop
from agentlens_otel.evaluators.base import JudgeBusyError, JudgeSetupError
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.evaluators.llm.client import LLMRequest, LLMResponse, Usage
from agentlens_otel.evaluators.llm.failures import classify
from agentlens_otel.evaluators.llm.litellm_client import SAMPLING_PARAMS, LiteLLMClient

UNLISTED_CONTEXT_TOKENS = 32_000
NO_MODEL = (
    f"no judge model is set; set judge.model or $AGENTLENS_JUDGE_MODEL, for example to {SUGGESTED_MODEL}"
)
# What surely fitted the smallest window that Ollama has had by default, 2,048 tokens.
_OLLAMA_UNCUT_BYTES = 5000


class Endpoint:
    """Works out from the settings which model is asked, where and how, and sends it requests."""

    def __init__(
        self,
        settings: JudgeSettings,
        model: str | None,
        client: Any,
        overrides: dict[str, Any],
        api: Api | None = None,
    ) -> None:
        """`overrides` (`temperature`, `max_tokens`) and `api` are the judge's own, where it sets them."""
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
        self._own_api, self._is_configured = api, self.model == configured

    @cached_property
    def decides(self) -> bool:
        """Whether it is asked as a decision model. `judge.api` holds for other models only where in doubt."""
        if self._own_api or self._client is not None or not self.model:
            return self._own_api == "decisions"
        if self.listed_api == "decisions":
            return True
        return self._settings.api == "decisions" and (self._is_configured or self.listed_api is None)

    @property
    def listed_api(self) -> Api | None:
        return catalog.facts(self.model, self.base_model).api if self.model and self._client is None else None

    @cached_property
    def identity(self) -> str:
        """The model, with any setting that makes it answer differently."""
        if self.decides:
            return f"{self.model} decisions"
        sampling = {name: self._params[name] for name in SAMPLING_PARAMS if name in self._params}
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
        if self.decides and listed.decision_price:
            listed = listed._replace(price=listed.decision_price)
        return listed._replace(price=(price.input / 1e6, price.output / 1e6)) if price else listed

    @property
    def context_tokens(self) -> int:
        if self.decides:
            return self._settings.context_tokens or catalog.decision_window(self.model or "", self.facts)
        chosen = [self._settings.context_tokens, self._params.get("num_ctx") if self._is_ollama else None]
        given = [int(str(window)) for window in chosen if str(window).isdecimal() and window]
        return min(given, default=self.facts.context_tokens or UNLISTED_CONTEXT_TOKENS)

    @property
    def request_tokens(self) -> int:
        """What a decision model takes in one call, with all its questions."""
        has_two_limits = self.facts.provider == "typesafe" and not self._settings.context_tokens
        return (
            max(self.context_tokens, self.facts.context_tokens or 0)
            if has_two_limits
            else self.context_tokens
        )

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
        async with self._calling(self.model):
            if self._client is None:
                return self._priced(await self._litellm.acomplete(request, self.context_tokens))
            async with asyncio.timeout(self._settings.timeout):
                return self._priced(await self._ask_client(request, caller))

    async def decide(
        self, text: str, questions: Sequence[Mapping[str, Any]], likely_tokens: int
    ) -> LLMResponse:
        """As `send`, for a decision model. The response's content is its answers, as a JSON list."""
        if self.model is None:
            raise JudgeSetupError(NO_MODEL)
        async with self._calling(self.model):
            response = self._priced(await self._litellm.adecide(text, questions))
        if response.usage.input_tokens is None:
            # Calls that report no tokens would otherwise be free under a budget.
            return replace(response, usage=Usage(cost_usd=self.facts.cost(likely_tokens, 0)))
        return response

    @asynccontextmanager
    async def _calling(self, model: str) -> AsyncIterator[None]:
        slots = background().slots.setdefault(self._slots_key, asyncio.Semaphore(self._settings.concurrency))
        try:
            async with slots:
                with own_call():
                    yield
        except Exception as error:
            raise classify(error, model) from None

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


def chat_endpoint(
    settings: JudgeSettings, model: str | None, key: str, client: Any = None
) -> Endpoint | None:
    """For work that needs words. `model`, which is set under `key`, or else judge.model if it writes any."""
    endpoint = Endpoint(settings, model, client, {}, "chat" if model else None)
    if model and endpoint.listed_api == "decisions":
        raise InputError(f"{key}: {model} is a decision model, which writes no text; name a chat model")
    return endpoint if endpoint.model and not endpoint.decides else None


def _for_other_model(settings: JudgeSettings, model: str, configured: str) -> JudgeSettings:
    """Price, window and base model are the configured model's, and the rest its provider's."""
    unset: dict[str, Any] = {"price": None, "context_tokens": None}
    unset["params"] = {
        name: value for name, value in settings.params.items() if name not in ("base_model", "model_info")
    }
    providers = {catalog.facts(each).provider or "openai" for each in (model, configured)}
    if len(providers) > 1:
        unset |= {"api": "chat", "api_base": None, "api_key_env": None, "params": {}}
    return settings.model_copy(update=unset)
