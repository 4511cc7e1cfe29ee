"""Model calls through litellm, which is shared with the host program: all we need goes in each call."""

import asyncio
import gc
import json
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators.background import background, in_thread
from agentlens_otel.evaluators.base import JudgeSetupError
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.evaluators.llm.client import LLMRequest, LLMResponse, Usage
from agentlens_otel.evaluators.llm.failures import classify, classify_decision

# Without these, the import fetches lists from the internet and loads .env into the host's environment.
_IMPORT_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# Their `api_base` is the provider's own endpoint, and they never fall back on OpenAI's key.
_OWN_CREDENTIALS = ("azure", "bedrock", "sagemaker", "vertex_ai")
# The keys of `judge.params` that change what a model answers, as opposed to how it is reached.
SAMPLING_PARAMS = ("reasoning_effort", "seed", "temperature", "thinking", "top_k", "top_p")
_IMPORTED_BY_CALLS = ("openai.resources",)
_FIRST_WITH_DECISIONS = "1.104.2"
_CHAT_PARAMS = (*SAMPLING_PARAMS, "max_tokens", "max_completion_tokens", "num_ctx", "drop_params")
_SETUP_SECONDS = 10
_FORK_WAIT_SECONDS = 30
_JSON_MODE = re.compile(r"response.?format|json.?(schema|object|mode)|structured.output|grammar", re.I)


def _import() -> Any:
    if "litellm" in sys.modules:
        return import_module("litellm")
    # First, because it adds fork hooks, and those that are added while a fork waits for us run only half.
    with suppress(ImportError):
        import_module("filelock")
    added = {name: value for name, value in _IMPORT_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        litellm: Any = import_module("litellm")
        # Its bookkeeping goes on after a call has returned, and prints a banner for a model name that it
        # does not list, which would spoil --json. Nobody else has a choice here yet for us to put back.
        litellm.suppress_debug_info = True
        # This list is loaded at first use, so use it now. Older releases have none.
        with suppress(ImportError, AttributeError):
            import_module("litellm.anthropic_beta_headers_manager")._load_beta_headers_config()
        return litellm
    finally:
        for name in added:
            os.environ.pop(name, None)


@cache
def _importing() -> Future[Any]:
    return in_thread(_import)


_forks = threading.local()


def _stand_still_for_fork() -> None:
    """A child forked in the middle of an import inherits half a module, and a lock that nobody will free.

    litellm goes on importing during its first calls, so the loop that makes them waits between two steps.
    """
    _forks.done = done = threading.Event()
    if not _importing.cache_info().currsize:
        return
    wait([_importing()], _FORK_WAIT_SECONDS)
    standing = threading.Event()

    def stand() -> None:
        standing.set()
        done.wait(_FORK_WAIT_SECONDS)

    background().loop.call_soon_threadsafe(stand)
    standing.wait(_SETUP_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_stand_still_for_fork,
        after_in_parent=lambda: getattr(_forks, "done", threading.Event()).set(),
        after_in_child=_importing.cache_clear,
    )


@cache
def preload_litellm() -> None:
    """Wait for the import, and for what the first call would import. A failure is left for that call."""
    wait([_importing()])
    for module in _IMPORTED_BY_CALLS:
        with suppress(Exception):
            import_module(module)
    # So many new objects make a full collection due, which would stop every thread soon after.
    gc.collect()


async def load_litellm() -> Any:
    if _importing().done():
        return _importing().result()
    return await asyncio.shield(asyncio.wrap_future(_importing()))


class _Banner:
    """litellm prints a banner on stdout at each failure. Its only switch is global, so we put that back."""

    calls = 0
    hosts_choice = False

    @classmethod
    @contextmanager
    def hidden(cls, litellm: Any) -> Iterator[None]:
        if cls.calls == 0:
            cls.hosts_choice, litellm.suppress_debug_info = litellm.suppress_debug_info, True
        cls.calls += 1
        try:
            yield
        finally:
            cls.calls -= 1
            if cls.calls == 0:
                litellm.suppress_debug_info = cls.hosts_choice


class LiteLLMClient:
    """One model. It learns which optional parameters the server refuses, and stops sending them."""

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        self._model, self._settings = model, settings
        self._refused: set[str] = set()

    def connection(self) -> dict[str, Any]:
        """The arguments that say where the call goes and as whom."""
        settings = self._settings
        arguments = {"model": self._model, **settings.params}
        if settings.api_base:
            arguments["api_base"] = settings.api_base
        if settings.api_key_env:
            arguments["api_key"] = os.getenv(settings.api_key_env, "").strip()
            if not arguments["api_key"]:
                # A key pasted where the variable's name belongs must not reach the log.
                named = re.fullmatch(r"[A-Z][A-Z0-9_]*", settings.api_key_env)
                variable = f"${settings.api_key_env}" if named else "the variable"
                raise JudgeSetupError(
                    f"judge {self._model}: {variable}, named in judge.api_key_env, is not set"
                )
        if "api_base" in arguments or "base_url" in arguments:
            provider = catalog.facts(self._model).provider
            if not provider and "custom_llm_provider" not in arguments:
                arguments["model"] = f"openai/{self._model}"
            if provider not in _OWN_CREDENTIALS:
                # Given no key, litellm would send the host's own to this address.
                arguments["api_key"] = arguments.get("api_key") or "none"
        return arguments

    async def acomplete(self, request: LLMRequest, context_tokens: int) -> LLMResponse:
        """`context_tokens` is the window that the prompt was fitted to."""
        connection = self.connection()
        if catalog.facts(self._model).provider in catalog.OLLAMA:
            # Left to itself, Ollama takes a small window and drops the rest of the prompt without a word.
            connection["num_ctx"] = connection.get("num_ctx") or context_tokens
            connection["extra_body"] = {"truncate": False, **connection.get("extra_body", {})}
        litellm = await load_litellm()
        while True:
            arguments = self._arguments(request, connection)
            try:
                with _Banner.hidden(litellm):
                    # litellm's timeout is for each read, which a server that trickles never exceeds.
                    async with asyncio.timeout(self._settings.timeout + _SETUP_SECONDS):
                        return _response(await litellm.acompletion(**arguments))
            except Exception as error:
                refused = _refused_feature(error, arguments)
                if refused is None:
                    raise classify(error, self._model, _secrets(connection)) from None
                self._refused.add(refused)

    async def adecide(self, text: str, questions: Sequence[Mapping[str, Any]]) -> LLMResponse:
        connection, litellm = self.connection(), await load_litellm()
        if not hasattr(litellm, "adecisions"):
            raise JudgeSetupError(
                f"judge {self._model}: decision models need litellm {_FIRST_WITH_DECISIONS} or later; "
                "run: pip install --upgrade litellm"
            )
        # The rest of `judge.params` is about writing text, which a decision model does not do.
        reach = {name: value for name, value in connection.items() if name not in _CHAT_PARAMS}
        arguments = {"timeout": self._settings.timeout, **_ours_alone(), **reach}
        try:
            with _Banner.hidden(litellm):
                async with asyncio.timeout(self._settings.timeout + _SETUP_SECONDS):
                    return _decisions(await litellm.adecisions(input=text, questions=questions, **arguments))
        except Exception as error:
            raise classify_decision(error, self._model, _secrets(connection)) from None

    def _arguments(self, request: LLMRequest, connection: dict[str, Any]) -> dict[str, Any]:
        arguments = {
            "messages": [{"role": turn.role, "content": turn.content} for turn in request.messages],
            "response_format": request.response_format,
            "timeout": self._settings.timeout,
            "drop_params": True,
            **_ours_alone(),
            **connection,
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
        }
        if "max_tokens" in self._refused or "max_completion_tokens" in arguments:
            arguments["max_completion_tokens"] = arguments.pop("max_tokens")
        if "temperature" in self._refused:
            del arguments["temperature"]
        if "json_object" in self._refused:
            del arguments["response_format"]
        elif "json_schema" in self._refused:
            arguments["response_format"] = {"type": "json_object"}
        return {name: value for name, value in arguments.items() if value is not None}


def _ours_alone() -> dict[str, Any]:
    """The waiting is ours to do, and the host's cache and callbacks are not for our calls."""
    return {"max_retries": 0, "num_retries": 0, "cache": {"no-cache": True, "no-store": True}, "no-log": True}


def _secrets(connection: Mapping[str, Any]) -> list[str]:
    return [str(value) for name, value in connection.items() if "key" in name]


def _decisions(reply: Any) -> LLMResponse:
    usage, cost = reply.usage, reply._hidden_params.get("response_cost") or None
    return LLMResponse(
        json.dumps([answer.model_dump() for answer in reply.answers]),
        usage=Usage(usage.input_tokens, usage.output_tokens, cost) if usage.input_tokens else Usage(),
        model=reply.model,
    )


def _refused_feature(error: Exception, sent: dict[str, Any]) -> str | None:
    """The optional part of the request that the server's complaint names, if any."""
    said = str(error)
    if getattr(error, "status_code", None) not in (400, 422, 500, 501):
        return None
    if "max_tokens" in sent and "max_completion_tokens" in said and re.search("support", said, re.I):
        return "max_tokens"
    if "response_format" in sent and _JSON_MODE.search(said):
        return "json_schema" if sent["response_format"].get("type") == "json_schema" else "json_object"
    return "temperature" if "temperature" in sent and "temperature" in said.lower() else None


def _response(answer: Any) -> LLMResponse:
    choice, usage = answer.choices[0], getattr(answer, "usage", None)
    # What a server does not report and litellm cannot price comes through as zero, which is not free.
    cost = answer._hidden_params.get("response_cost") or None
    extras = getattr(choice.message, "provider_specific_fields", None) or {}
    refusal = getattr(choice.message, "refusal", None) or extras.get("refusal")
    return LLMResponse(
        refusal or choice.message.content,
        usage=Usage(usage.prompt_tokens, usage.completion_tokens, cost)
        if usage and usage.prompt_tokens
        else Usage(),
        raw=answer,
        model=answer.model,
        finish_reason="refusal" if refusal else choice.finish_reason,
    )
