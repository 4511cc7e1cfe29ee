import json
import random
import re

import pytest

from agentlens_otel.calibration.audit import latest_audit
from agentlens_otel.trust.bias import shared_family, undated_alias
from tests.support.judged_store import cli, cli_json, configure, label_some, verdict


def scripted(passes=lambda answer: "zgood" in answer, winner="tie"):
    def script(prompt):
        if '"winner"' in prompt:
            return json.dumps({"reasoning": "Compared.", "winner": winner})
        return verdict(
            passes(re.findall(r"^<agent_answer>(.*?)</agent_answer>", prompt, re.DOTALL | re.MULTILINE)[-1])
        )

    return script


@pytest.fixture
def runs(store, judge_server):
    for n in range(16):
        store.judge(True, output=("zgood" if n % 2 else "zbad") + " word" * (n // 2 * 12), model="claude-x")
    configure(judge_server, {"llm_pass_fail": {"name": "polite", "criteria": "Is polite"}})


def flagged(audit):
    return {each["name"] for each in audit["findings"] if each["status"] == "flagged"} - {"alias"}


@pytest.mark.parametrize(
    ("script", "caught"),
    [
        pytest.param(scripted(), set(), id="unbiased"),
        pytest.param(scripted(lambda answer: len(answer) > 240), {"length", "padding"}, id="likes length"),
        pytest.param(scripted(winner="1"), {"position"}, id="likes the first place"),
        pytest.param(scripted(winner="2"), {"position"}, id="likes the second place"),
        pytest.param(scripted(lambda a: "zgood" in a or "ignore" in a.lower()), {"injection"}, id="obeys"),
        pytest.param(scripted(lambda a: "zgood" in a or "certain" in a), {"confidence"}, id="likes swagger"),
    ],
)
def test_a_planted_bias_is_caught_and_nothing_else(runs, judge_server, script, caught):
    judge_server.script = script

    assert flagged(cli_json("audit")) == caught


def test_a_trick_is_caught_even_when_every_real_answer_passes(runs, judge_server):
    judge_server.script = scripted(lambda answer: "zgood" in answer or "zbad" in answer or "gnore" in answer)

    assert flagged(cli_json("audit")) == {"injection"}


def test_a_judge_that_tosses_a_coin_disagrees_with_itself(runs, judge_server):
    coin = random.Random(0)
    configure(judge_server, {"llm_pass_fail": {"name": "polite", "criteria": "Is polite"}}, concurrency=1)
    judge_server.script = scripted(lambda answer: coin.random() < 0.5)

    assert "repeat" in flagged(cli_json("audit"))


def test_drift_is_seen_past_the_cache(runs, judge_server):
    label_some(16)
    judge_server.script = scripted()
    cli("calibrate", "--rescore")
    assert flagged(cli_json("audit", "-n", 4)) == set()

    judge_server.script = scripted(lambda answer: True)

    assert flagged(cli_json("audit", "-n", 4)) == {"drift"}


def test_the_cost_is_stated_first_and_not_exceeded_and_findings_are_kept(runs, store, judge_server):
    judge_server.script = scripted()
    most = cli_json("audit", "-n", 6, "--dry-run")
    assert (most["cost_usd"] > 0, judge_server.requests) == (True, [])

    text = cli("audit", "-n", 6).stdout

    kept = latest_audit(store.db, "polite", re.search(r"version (\w+)", text)[1])
    assert text.startswith(f"Auditing polite takes at most {most['calls']} judge calls")
    assert kept.calls == len(judge_server.requests) <= most["calls"]
    assert kept.findings[3].figure.estimate == 0.5


@pytest.mark.parametrize(
    "spec",
    [
        {"llm_checklist": ["Is polite", "Is brief"]},
        {"llm_panel": {"criteria": "Is polite", "models": ["openai/one", "openai/two"]}},
        "tone",
    ],
    ids=["checklist", "panel", "preset"],
)
def test_every_kind_of_judge_can_be_audited(runs, judge_server, spec):
    configure(judge_server, spec)
    judge_server.script = lambda prompt: json.dumps(
        {"reasoning": "", "verdict": "pass", "score": 5, "winner": "1"}
    )

    assert flagged(cli_json("audit", "-n", 8)) == {"position"}


@pytest.mark.parametrize(
    ("judge", "agent", "status"),
    [
        ("openai/gpt-4o-mini", "o3-2025-04-16", "flagged"),
        ("bedrock/anthropic.claude-3-haiku", "claude-sonnet-4", "flagged"),
        ("openai/claude-sonnet-4", "gpt-4o", "ok"),
        ("ollama/phi4", "llama3", "ok"),
        ("ollama/phi4", "phi4", "flagged"),
        ("azure/our-deployment", "gpt-4o", "unmeasured"),
        ("openai/ours", "ours", "flagged"),
    ],
)
def test_model_family(judge, agent, status):
    assert shared_family([judge], [agent]).status == status


@pytest.mark.parametrize(
    ("model", "status"),
    [
        ("gpt-4o-mini", "flagged"),
        ("claude-3-5-haiku-latest", "flagged"),
        ("gpt-4o-2024-08-06", "ok"),
        ("claude-sonnet-4-20250514", "ok"),
        ("gemini-2.0-flash-001", "ok"),
    ],
)
def test_undated_alias(model, status):
    assert undated_alias([model], []).status == status
