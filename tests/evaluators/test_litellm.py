"""Through the real litellm, against a scripted server."""

import asyncio

import pytest

from agentlens_otel import Run
from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators import JudgeBusyError, JudgeSetupError, LLMRubric
from tests.support.replies import score
from tests.support.scripted_judge import Reply, ScriptedJudge

RUN = Run("q", "a")
KEY = "hunter2-secret"


def judge_at(server, waits=None, own=None, **settings):
    async def sleep(seconds):
        waits.append(seconds)

    return LLMRubric("c", sleep=sleep, **own or {}).bind(JudgeSettings(**server.settings | settings), None)


def test_the_request_and_its_cost(judge_server):
    judge = judge_at(judge_server, price={"input": 1, "output": 10})

    result = judge.evaluate(RUN)

    (request,) = judge_server.requests
    assert (request["temperature"], judge_server.prompts) == (0, [judge.prompt(RUN)])
    assert list(request["response_format"]["json_schema"]["schema"]["properties"]) == ["reasoning", "score"]
    assert (result.model, result.cost_usd) == ("scripted-2026-01-01", pytest.approx(300e-6))


@pytest.mark.parametrize(
    ("model", "priced"), [("openai:gpt-4o-mini", True), ("openai/x", False), ("llama3:8b", False)]
)
def test_an_unknown_price_is_not_zero(judge_server, model, priced):
    judge = judge_at(judge_server, model=model)

    result = judge.evaluate(RUN)

    assert result.passed
    for cost in (result.cost_usd, judge.estimate(RUN)["cost_usd"]):
        assert cost > 0 if priced else cost is None


@pytest.mark.parametrize(("variable", "sent"), [(None, "none"), ("MY_KEY", KEY)])
def test_only_the_named_key_goes_to_api_base(judge_server, monkeypatch, variable, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "the-hosts-own")
    monkeypatch.setenv("MY_KEY", KEY)

    judge_at(judge_server, api_key_env=variable).evaluate(RUN)

    assert [value for value in judge_server.headers[0].values() if "Bearer" in value] == [f"Bearer {sent}"]


@pytest.mark.parametrize(
    ("status", "said", "raised", "words"),
    [
        pytest.param(429, "Slow down", JudgeBusyError, "rate limited", id="rate limit"),
        pytest.param(503, "Busy", JudgeBusyError, "server error", id="server error"),
        pytest.param(504, "Late", JudgeBusyError, "judge.timeout", id="timeout"),
        pytest.param(401, "No", JudgeSetupError, "rejected", id="rejected key"),
        pytest.param(404, "No", JudgeSetupError, "no such model", id="unknown model"),
        pytest.param(429, "You exceeded your current quota", JudgeSetupError, "quota", id="no quota"),
    ],
)
def test_failures_that_are_the_callers_to_handle(judge_server, capsys, status, said, raised, words):
    judge_server.script = lambda prompt: Reply(f"{said} {KEY}", status)

    with pytest.raises(raised, match=words) as caught:
        asyncio.run(judge_at(judge_server).attempt(RUN))

    assert KEY not in str(caught.value)
    assert (len(judge_server.requests), capsys.readouterr().out) == (1, "")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        pytest.param({"model": None}, "no judge model", id="no model"),
        pytest.param({"api_key_env": "UNSET"}, r"\$UNSET", id="named key is not set"),
        pytest.param({"api_base": None}, "no API key", id="no key"),
        pytest.param({"api_base": None, "model": "nonesuch"}, "provider/model", id="no provider"),
    ],
)
def test_setup_that_fails_before_any_request(judge_server, monkeypatch, settings, words):
    monkeypatch.setenv("OPENAI_BASE_URL", judge_server.api_base)

    with pytest.raises(JudgeSetupError, match=words):
        asyncio.run(judge_at(judge_server, **settings).attempt(RUN))
    assert judge_server.requests == []


def test_a_server_that_is_down_is_busy():
    with ScriptedJudge() as server:
        judge = judge_at(server)

    with pytest.raises(JudgeBusyError, match="cannot be reached"):
        asyncio.run(judge.attempt(RUN))


@pytest.mark.parametrize(
    ("replies", "outcome", "expected_waits"),
    [
        pytest.param(
            [Reply(status=429, headers={"Retry-After": 7}), score(5)], "pass", [7], id="Retry-After"
        ),
        pytest.param([Reply(status=500)] * 4, "error", [1, 2, 4], id="three more tries"),
        pytest.param([Reply(f"Bad {KEY}", 400)], "error", [], id="a bad request is not retried"),
        pytest.param([Reply(score(5), finish_reason="length")] * 2, "error", [], id="cut off"),
    ],
)
def test_retries(judge_server, monkeypatch, replies, outcome, expected_waits):
    monkeypatch.setenv("MINE", KEY)
    script, waits = iter(replies), []
    judge_server.script = lambda prompt: next(script)

    result = judge_at(judge_server, waits, api_key_env="MINE").evaluate(RUN)

    assert (result.outcome, waits, len(judge_server.requests)) == (outcome, expected_waits, len(replies))
    assert KEY not in str(result)


def side_by_side(judge, answers):
    async def ask_all():
        return await asyncio.gather(*(judge.aevaluate(Run("q", answer)) for answer in answers))

    return [result.outcome for result in asyncio.run(ask_all())]


@pytest.mark.parametrize(("status", "rounds", "asked"), [(503, 3, 1), (503, 2, 5), (429, 3, 5)])
def test_a_model_that_stays_down_is_asked_one_question_at_a_time(judge_server, status, rounds, asked):
    judge = judge_at(judge_server, [], own={"cache": "memory"})
    judge.evaluate(Run("q", "z"))
    judge_server.script = lambda prompt: Reply(status=status)
    for _ in range(rounds):
        side_by_side(judge, "ab")
    judge_server.prompts.clear()

    assert side_by_side(judge, "abcdez") == ["error"] * 5 + ["pass"]
    assert len(set(judge_server.prompts)) == asked

    judge_server.script = lambda prompt: score(5)
    assert side_by_side(judge, "a") + side_by_side(judge, "bcde") == ["pass"] * 5


@pytest.mark.parametrize(
    ("parameter", "complaint", "refusals"),
    [
        ("response_format", "response_format is not available", 2),
        ("temperature", "Only the default temperature works", 1),
        ("max_tokens", "Unsupported parameter: use max_completion_tokens", 1),
    ],
)
def test_a_refused_parameter_is_dropped_for_good(judge_server, parameter, complaint, refusals):
    requests = judge_server.requests
    judge_server.script = lambda prompt: Reply(complaint, 400) if parameter in requests[-1] else score(5)
    judge = judge_at(judge_server)

    assert [judge.evaluate(RUN).outcome for _ in range(2)] == ["pass", "pass"]
    assert len(requests) == refusals + 2


def test_a_window_smaller_than_assumed_gets_a_shorter_prompt(judge_server):
    too_long = Reply("This model's maximum context length is 4096 tokens", 400)
    judge_server.script = lambda prompt: too_long if len(prompt) > 12_000 else score(5)
    judge, run = judge_at(judge_server, own={"cache": "memory"}), Run("q", "a", context="word " * 9000)

    paid, hit = judge.evaluate(run), judge.evaluate(run)

    assert (paid.outcome, hit.details["cached"]) == ("pass", True)
    assert paid.prompt == hit.prompt == judge_server.prompts[-1]
