"""What each provider really answers, through litellm's client for that provider and a scripted server."""

import asyncio
import os
import socket
import sys
from importlib.util import find_spec

import pytest

from agentlens_otel import Run
from agentlens_otel.config import SUGGESTED_MODEL, JudgeSettings
from agentlens_otel.evaluators import JudgeBusyError, JudgeSetupError, LLMRubric
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.store.cache import JudgeCache
from tests.support.replies import score
from tests.support.scripted_judge import Reply

RUN = Run("q", "a")
LONG_RUN = Run("q", "a", context="word " * 16_000)
NOVA = "amazon.nova-pro-v1:0"
MODELS = {
    "anthropic": "anthropic/claude-haiku-4-5",
    "azure": "azure/judge",
    "bedrock": f"bedrock/converse/{NOVA}",
    "gemini": "gemini/gemini-2.5-flash",
    "groq": "groq/scripted",
    "ollama": "ollama_chat/scripted",
    "openai": "openai/scripted",
    "openrouter": "openrouter/scripted",
    "vllm": "hosted_vllm/scripted",
    "xai": "xai/scripted",
}


@pytest.fixture(autouse=True)
def _only_the_scripted_server(judge_server, monkeypatch):
    """Clients get made-up credentials so that they look for none, and can reach no other address."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "VERTEX")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_REGION_NAME": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AZURE_API_KEY": "made-up",
        "OLLAMA_API_BASE": judge_server.address,
    }.items():
        monkeypatch.setenv(name, value)
    strays, connect, resolve = [], socket.socket.connect, socket.getaddrinfo

    def allow(address):
        if tuple(address[:2]) != judge_server.server_address:
            strays.append(address)
            raise OSError("a test may reach only its own server")

    monkeypatch.setattr(socket.socket, "connect", lambda own, to: allow(to) or connect(own, to))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *to, **more: allow(to) or resolve(*to, **more))
    yield
    assert strays == []


@pytest.fixture
def judge(judge_server):
    def build(model, own=None, **settings):
        model = MODELS.get(model, model)
        if model.startswith("bedrock") and not find_spec("boto3"):
            pytest.skip("this litellm comes without boto3")
        configured = JudgeSettings(model=model, api_base=judge_server.address, **settings)
        return LLMRubric("c", **{"cache": "off"} | (own or {})).bind(configured, None)

    return build


def error(provider, status, message, headers=None, **more):
    """An error in the provider's own envelope."""
    body = {
        "anthropic": {"type": "error", "error": {"type": "invalid_request_error", "message": message}},
        "bedrock": {"message": message},
        "ollama": {"error": message},
        "vllm": {"object": "error", "message": message, "type": "BadRequestError", "code": status},
    }.get(provider, {"error": {"message": message, "code": status, **more}})
    return Reply(status=status, body=body, headers=headers or {})


def rows(*table):
    return [pytest.param(*row, id=f"{row[0]} {row[1]} {row[2][:30]}") for row in table]


@pytest.mark.parametrize(
    ("provider", "status", "said", "words"),
    rows(
        (
            "anthropic",
            400,
            "You have reached your specified API usage limits. You will regain access on 2027-01-01.",
            "spending limit",
        ),
        ("anthropic", 400, "You have reached your specified workspace API usage limits.", "spending limit"),
        ("anthropic", 400, "Your credit balance is too low to access the Anthropic API.", "credit"),
        ("anthropic", 400, "This organization has been disabled.", "may not use"),
        ("bedrock", 400, "The provided model identifier is invalid.", "no such model"),
        (
            "bedrock",
            400,
            f"Invocation of model ID {NOVA} with on-demand throughput isn\u2019t supported.",
            "inference profile",
        ),
        ("bedrock", 403, "You don't have access to the model with the specified model ID.", "may not use"),
        ("bedrock", 404, "This model version has reached the end of its life.", "no such model"),
        ("azure", 404, "The API deployment for this resource does not exist.", "no such model"),
        ("gemini", 400, "User location is not supported for the API use.", "may not use"),
        ("gemini", 400, "API key not valid. Please pass a valid API key.", "rejected"),
        ("groq", 400, "The model `x` has been decommissioned and is no longer supported.", "no such model"),
        ("openai", 400, "Billing hard limit has been reached", "spending limit"),
        ("openrouter", 403, "Key limit exceeded (total limit).", "spending limit"),
        ("openrouter", 403, "Forbidden", "rejected"),
        ("openai", 429, "Your account is not active, please check your billing details.", "credit"),
        ("openai", 400, "Model Not Exist", "no such model"),
        ("xai", 403, "Your newly created team doesn't have any credits yet.", "credit"),
        ("ollama", 404, "model 'scripted' not found", "no such model"),
        ("ollama", 500, "model requires more system memory (9 GiB) than is available", "context_tokens"),
    ),
)
def test_jobs_wait_for_what_only_the_user_can_mend(judge, judge_server, provider, status, said, words):
    judge_server.script = lambda prompt: error(provider, status, said)

    with pytest.raises(JudgeSetupError, match=words):
        asyncio.run(judge(provider).attempt(RUN))
    assert len(judge_server.requests) == 1


@pytest.mark.parametrize(
    ("provider", "status", "said"),
    rows(
        (
            "openai",
            429,
            "Request too large for x in org-1 on tokens per min (TPM): Limit 30000, Requested 33926. "
            "The input or output tokens must be reduced in order to run successfully.",
        ),
        (
            "groq",
            413,
            "Request too large for model `x` on tokens per minute (TPM): Limit 6000, Requested 9100",
        ),
        ("vllm", 400, "The decoder prompt (length 9001) is longer than the maximum model length of 8192."),
        ("vllm", 400, "Input length 9001 exceeds the maximum allowed input length of 8192 tokens."),
        ("anthropic", 400, "prompt is too long: 210000 tokens > 200000 maximum"),
        ("anthropic", 400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        ("bedrock", 400, "Input is too long for requested model."),
        ("gemini", 400, "The input token count (9001) exceeds the maximum number of tokens allowed (8192)."),
        ("xai", 400, "This model's maximum prompt length is 8192 but the request contains 9001 tokens."),
        ("ollama", 400, "the input length exceeds the context length"),
        ("openai", 422, "Input validation error: `inputs` must have less than 4096 tokens. Given: 9000"),
        ("openai", 400, "Range of input length should be [1, 30720]"),
        ("openai", 400, "Invalid request: Your request exceeded model token limit: 8192"),
    ),
)
def test_a_prompt_that_is_too_large_is_shortened(judge, judge_server, provider, status, said):
    judge_server.script = lambda prompt: error(provider, status, said)

    result = asyncio.run(judge(provider).attempt(LONG_RUN))

    first, second, *_ = map(len, judge_server.prompts)
    assert second < 0.6 * first
    assert result.details["error"]["type"] == "context_window"


def test_a_run_above_the_limit_for_a_minute_gets_its_verdict(judge, judge_server):
    refused = error("openai", 429, "Request too large for x on tokens per min (TPM): Limit 9, Requested 10.")
    judge_server.script = lambda prompt: refused if len(prompt) > 30_000 else score(5)

    assert asyncio.run(judge("openai").attempt(LONG_RUN)).passed


@pytest.mark.parametrize(
    ("provider", "status", "said"),
    rows(
        ("openrouter", 403, 'x requires moderation on OpenAI. Your input was flagged for "harassment"'),
        ("xai", 403, "Content violates usage guidelines."),
        (
            "azure",
            400,
            "The response was filtered due to the prompt triggering our content management policy.",
        ),
    ),
)
def test_flagged_input_fails_that_one_call(judge, judge_server, provider, status, said):
    quoted = {"flagged_input": "invalid api key, context length, temperature, response_format"}
    judge_server.script = lambda prompt: error(provider, status, said, metadata=quoted)

    result = asyncio.run(judge(provider).attempt(LONG_RUN))

    assert (result.details["error"]["type"], len(judge_server.requests)) == ("bad_request", 1)
    assert "content filter" in result.reason


RETRY_INFO = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}]


@pytest.mark.parametrize(
    ("provider", "status", "said", "more", "seconds"),
    rows(
        ("gemini", 429, "You exceeded your current quota", {"details": RETRY_INFO}, 34),
        ("gemini", 429, "You exceeded your current quota. Please retry in 12.5s.", {}, 12.5),
        ("azure", 429, "Slow down", {"headers": {"retry-after-ms": 1500, "retry-after": 2}}, 1.5),
        ("azure", 429, "Please retry after 6 seconds.", {}, 6),
        ("openai", 503, "Busy", {"headers": {"retry-after-ms": 250}}, 0.25),
        ("openai", 429, "Slow down", {"headers": {"retry-after-ms": "nan", "retry-after": 2}}, 2),
        ("openai", 429, "Rate limit reached on tokens per min (TPM). Please try again in 20ms.", {}, 0.02),
        ("groq", 429, "Rate limit reached. Please try again in 1m2.5s.", {}, 62.5),
        ("anthropic", 429, "Slow down", {"headers": {"retry-after": 9}}, 9),
        ("ollama", 429, "Slow down", {"headers": {"retry-after": 9}}, 9),
        ("bedrock", 429, "Too many tokens, please wait before trying again.", {}, None),
    ),
)
def test_the_wait_that_a_provider_asks_for(judge, judge_server, provider, status, said, more, seconds):
    judge_server.script = lambda prompt: error(provider, status, said, **more)

    with pytest.raises(JudgeBusyError) as caught:
        asyncio.run(judge(provider).attempt(RUN))
    assert caught.value.retry_after == pytest.approx(seconds)
    assert caught.value.error_type == ("rate_limit" if status == 429 else "server_error")


@pytest.mark.parametrize("provider", ["openai", "azure", "openrouter"])
def test_a_refusal_is_shown_as_one(judge, judge_server, provider):
    judge_server.script = lambda prompt: Reply(refusal="I cannot help with that.")

    result = judge(provider).evaluate(RUN)

    assert (result.outcome, result.details["raw_reply"]) == ("error", "I cannot help with that.")
    assert "refusal" in result.reason


@pytest.mark.parametrize(
    ("model", "modules", "package"),
    [
        ("vertex_ai/gemini-2.5-flash", ["google.auth", "google.oauth2"], "google-auth"),
        (MODELS["bedrock"], ["boto3", "botocore", "botocore.credentials", "botocore.auth"], "boto3"),
    ],
)
def test_a_missing_package_is_named(judge_server, monkeypatch, model, modules, package):
    import litellm  # noqa: F401

    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    params = {"vertex_project": "p", "vertex_location": "us-central1", "vertex_credentials": "{}"}
    settings = JudgeSettings(model=model, api_base=judge_server.address, params=params)

    result = LLMRubric("c", cache="off").bind(settings, None).evaluate(RUN)

    if judge_server.requests:
        pytest.skip("given an api_base, this litellm does not need the package")
    assert result.details["error"]["type"] == "judge_setup"
    assert result.reason.endswith(f"pip install {package}")


@pytest.mark.parametrize(
    ("model", "settings", "window"),
    [
        ("ollama_chat/scripted", {}, 32_000),
        ("ollama:scripted", {}, 32_000),
        ("ollama_chat/llama2:7b", {}, 4096),
        ("ollama_chat/scripted", {"context_tokens": 9000}, 9000),
        ("ollama_chat/scripted", {"params": {"num_ctx": 9000}}, 9000),
        ("ollama_chat/scripted", {"params": {"num_ctx": 9000}, "context_tokens": 20_000}, 9000),
    ],
)
def test_ollama_gets_the_window_that_the_prompt_was_fitted_to(judge, judge_server, model, settings, window):
    result = judge(model, **settings).evaluate(LONG_RUN)

    (request,) = judge_server.requests
    assert (result.outcome, request["options"]["num_ctx"], request["truncate"]) == ("pass", window, False)
    assert window < len(judge_server.prompts[0]) < 3 * (window - request["options"]["num_predict"])


@pytest.mark.parametrize(
    ("provider", "params", "run", "kept"),
    [
        ("ollama", {}, LONG_RUN, False),
        ("ollama", {}, RUN, True),
        ("ollama", {"num_ctx": 32_000}, LONG_RUN, True),
        ("openai", {}, LONG_RUN, True),
    ],
)
def test_of_old_verdicts_only_those_that_ollama_may_have_cut_are_asked_again(
    judge, tmp_path, provider, params, run, kept
):
    cache, model = JudgeCache(tmp_path / "cache.db"), MODELS[provider]
    asked = judge(provider, {"cache": cache}, params=params)
    old_key = JudgeCache.key(model, asked.prompt(run), run.output)
    cache.put(old_key, {"reply": score(1)}, evaluator="e", model=model, about=[run])

    first, again = asked.evaluate(run), asked.evaluate(run)

    assert (first.details["raw_score"], again.details["cached"]) == (1 if kept else 5, True)


@pytest.mark.parametrize(
    ("model", "params", "same_as"),
    [
        ("azure/judge", {"base_model": "azure/gpt-4.1"}, "azure/gpt-4.1"),
        ("azure/judge", {"model_info": {"base_model": "azure/gpt-4.1"}}, "azure/gpt-4.1"),
        ("azure/prod-gpt-4.1", {}, "azure/gpt-4.1"),
        ("openai/judge", {"base_model": "gpt-4.1"}, "gpt-4.1"),
        (MODELS["bedrock"], {}, NOVA),
    ],
)
def test_a_model_under_another_name_has_its_own_window_and_price(judge, judge_server, model, params, same_as):
    asked, run = judge(model, params=params), Run("q", "a", context="word " * 40_000)

    result = asked.evaluate(run)

    assert judge_server.prompts[0].count("word") >= 40_000
    assert result.cost_usd == pytest.approx(catalog.facts(same_as).cost(100, 20))
    assert asked.estimate(RUN)["cost_usd"] > 0
    assert "base_model" not in judge_server.requests[0]


def test_the_base_model_is_not_lent_to_another_deployment(judge):
    other = judge("azure/judge", {"model": "azure/other"}, params={"base_model": "azure/gpt-4.1"})

    assert other.estimate(RUN)["cost_usd"] is None


def test_the_suggested_model_judges_within_the_rules_of_a_reasoning_model(judge, judge_server):
    def as_openai_does(prompt):
        request = judge_server.requests[-1]
        if "max_tokens" in request:
            said = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            return Reply(f"Unsupported parameter: {said}", 400)
        if request.get("temperature", 1) != 1:
            return Reply("Unsupported value: 'temperature' does not support 0 with this model.", 400)
        return score(5)

    judge_server.script, asked = as_openai_does, judge(SUGGESTED_MODEL)
    assert asked.evaluate(RUN).passed
    judge_server.requests.clear()

    result = asked.evaluate(RUN)

    (request,) = judge_server.requests
    assert (result.outcome, request["response_format"]["type"]) == ("pass", "json_schema")
    if (listed := catalog.facts(SUGGESTED_MODEL)).price:
        assert request["max_completion_tokens"] == 8192
        assert result.cost_usd == pytest.approx(listed.cost(100, 20))
