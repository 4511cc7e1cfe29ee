import pytest

from agentlens_otel import JudgeCache
from tests.support.offline import cli, cli_json


@pytest.fixture
def cache():
    old = JudgeCache(".agentlens/agentlens.db", clock=lambda: 0)
    old.put("old", {}, evaluator="tone", model="small")
    cache = JudgeCache(".agentlens/agentlens.db")
    cache.put("tone", {}, evaluator="tone", model="large")
    cache.put("safety", {}, evaluator="safety", model="large")
    return cache


def test_size_and_hit_rate(cache):
    cache.get("safety")

    document = cli_json("cache")

    assert [document[key] for key in ("entries", "bytes", "hits", "hit_rate")] == [3, 6, 1, 0.25]
    assert [part["hit_rate"] for part in document["parts"]] == [0.5, 0, 0]
    assert "25%" in cli("cache").stdout


@pytest.mark.parametrize(
    ("options", "left"),
    [
        pytest.param(["clear", "--evaluator", "tone"], ["safety"], id="by evaluator"),
        pytest.param(["clear", "--model", "large"], ["old"], id="by model"),
        pytest.param(["clear", "--older-than", "30d"], ["tone", "safety"], id="by age"),
        pytest.param(["clear", "--evaluator", "tone", "--model", "large"], ["old", "safety"], id="by both"),
        pytest.param(["clear", "--all"], [], id="everything"),
    ],
)
def test_clearing(cache, options, left):
    assert cli_json("cache", *options) == {"cleared": 3 - len(left)}
    assert [key for key in ("old", "tone", "safety") if key in cache] == left


@pytest.mark.parametrize("options", [["clear"], ["clear", "--all", "--model", "large"], ["--model", "large"]])
def test_an_unclear_request_clears_nothing(cache, options):
    cli("cache", *options, exit_code=2)

    assert len(cache) == 3


def test_the_cache_that_the_environment_names_is_the_one_shown(monkeypatch):
    assert cli_json("cache")["entries"] == 0
    JudgeCache("other.db").put("key", {}, evaluator="tone", model="small")
    monkeypatch.setenv("AGENTLENS_JUDGE_CACHE", "other.db")

    assert cli_json("cache")["entries"] == 1
