import pytest

from agentlens_otel import Case, JudgeCache, Run
from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators import (
    LLMChecklist,
    LLMCriteria,
    LLMPanel,
    LLMPassFail,
    LLMReference,
    LLMRubric,
    MockLLM,
    build_evaluator,
)
from agentlens_otel.evaluators.kinds import PRESETS
from tests.support.replies import score, verdict

RUN = Run("Refund order 8841", "Refunded.", trace_id="t", span_id="s")


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("AGENTLENS_JUDGE_CACHE", "off")


@pytest.mark.parametrize(
    ("grade", "min_score", "expected"),
    [
        pytest.param(1, 4, (0, False, "judge score 1/5 (< 4): Because."), id="lowest"),
        pytest.param(3, 4, (0.5, False, "judge score 3/5 (< 4): Because."), id="just under"),
        pytest.param(4, 4, (0.75, True, "judge score 4/5 (>= 4): Because."), id="at the mark"),
        pytest.param(3, 3, (0.5, True, "judge score 3/5 (>= 3): Because."), id="own mark"),
    ],
)
def test_rubric(grade, min_score, expected):
    result = LLMRubric("c", min_score=min_score, client=MockLLM([score(grade)])).evaluate(RUN, Case("c1"))

    assert (result.score, result.passed, result.reason) == expected
    assert (result.details["raw_score"], result.details["scale"]) == (grade, [1, 5])
    assert (result.trace_id, result.span_id, result.case_id, result.model) == ("t", "s", "c1", "mock")


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        pytest.param([verdict("pass")], ("pass", 1, 1), id="pass"),
        pytest.param([verdict("fail")], ("fail", 0, 1), id="fail"),
        pytest.param(["hm", verdict("pass")], ("pass", 1, 2), id="readable the second time"),
        pytest.param(["hm", "hm"], ("error", None, 2), id="never readable"),
        pytest.param([], ("error", None, 1), id="client raises"),
    ],
)
def test_pass_fail(replies, expected):
    result = LLMPassFail("c", client=MockLLM(replies)).evaluate(RUN)

    assert (result.outcome, result.score, result.details["calls"]) == expected


def test_an_unreadable_reply_is_kept():
    assert LLMRubric("c", client=MockLLM(["No."]), retries=0).evaluate(RUN).details["raw_reply"] == "No."


@pytest.mark.parametrize(
    ("judge", "run", "reason"),
    [
        pytest.param(LLMRubric("c"), Run(), "no content", id="no content"),
        pytest.param(LLMRubric("c"), Run("q", " "), "no answer", id="no answer"),
        pytest.param(LLMReference(), RUN, "no expected answer", id="no reference"),
        pytest.param(LLMPanel("Is good", ["a", "b"]), Run(), "no content", id="panel"),
    ],
)
def test_nothing_to_judge(judge, run, reason):
    result = judge.evaluate(run)

    assert (result.outcome, judge.estimate(run)["calls"]) == ("skipped", 0)
    assert result.reason.startswith(reason)


@pytest.mark.parametrize("kind", PRESETS)
def test_presets_anchor_every_level_and_take_extra_criteria(kind):
    judge = PRESETS[kind]("Mind the gap", client=MockLLM([score(2)]))

    result = judge.evaluate(RUN.replace(context=["A passage."]), Case(expected="Done."))

    assert (result.evaluator, result.score, result.passed) == (kind, 0.25, False)
    assert all(part in result.prompt for part in ["Mind the gap", *(f"\n{level}: " for level in range(1, 6))])


@pytest.mark.parametrize(("threshold", "passed"), [(1, False), (0.5, True)], ids=["all", "half"])
def test_checklist(threshold, passed):
    client = MockLLM({"misses it: Yo": verdict("pass", "Said hello."), "Signs": verdict("fail", "No name.")})
    criteria = [{"name": "greets", "description": "Greets", "fail_examples": "Yo"}, "Signs off"]

    result = LLMChecklist(criteria, threshold=threshold, client=client).evaluate(RUN)

    assert (result.score, result.passed) == (0.5, passed)
    assert result.details["criteria"] == {
        "greets": {"score": 1, "passed": True, "reason": "Said hello."},
        "Signs off": {"score": 0, "passed": False, "reason": "No name."},
    }


def test_one_unreadable_criterion_leaves_no_score():
    client = MockLLM({"Greets": verdict("pass")}, default="hm")

    assert LLMChecklist(["Greets", "Signs"], client=client).evaluate(RUN).outcome == "error"


@pytest.mark.parametrize(
    ("scale", "grades", "expected"),
    [
        pytest.param(5, (5, 1), (4, 0.75, True), id="weighted up to the mark"),
        pytest.param(5, (1, 5), (2, 0.25, False), id="weighted down"),
        pytest.param("1-10", (9, 1), (7, pytest.approx(2 / 3), False), id="ten points"),
    ],
)
def test_criteria(scale, grades, expected):
    client = MockLLM({"1: All wrong": score(grades[0]), "style: Reads well": score(grades[1])})
    criteria = {"facts": {"weight": 3, "anchors": {1: "All wrong"}}, "style": "Reads well"}

    result = LLMCriteria(criteria, scale=scale, client=client).evaluate(RUN)

    assert (result.details["raw_score"], result.score, result.passed) == expected
    assert tuple(each["raw_score"] for each in result.details["criteria"].values()) == grades


@pytest.mark.parametrize(
    ("aggregate", "grades", "expected"),
    [
        pytest.param("mean", [5, 4, 1], ("fail", pytest.approx(7 / 12), 1), id="mean"),
        pytest.param("median", [5, 4, 1], ("pass", 0.75, 1), id="median"),
        pytest.param("majority", [5, 4, 3], ("pass", pytest.approx(2 / 3), 0.5), id="majority"),
        pytest.param("majority", [5, 1], ("fail", 0.5, 1), id="split"),
        pytest.param("mean", [5, 5, None], ("pass", 1, 0), id="one absent"),
        pytest.param("mean", [5, None], ("error", None, None), id="no quorum"),
    ],
)
def test_panel(aggregate, grades, expected):
    models = [MockLLM([score(grade)], model=f"m{seat}", cycle=True) for seat, grade in enumerate(grades)]
    spec = {"llm_panel": {"judge": {"llm_rubric": "c"}, "models": models, "aggregate": aggregate}}

    result = build_evaluator(spec).evaluate(RUN)

    assert (result.outcome, result.score, result.details.get("disagreement")) == expected
    assert [member.get("raw_score") for member in result.details["members"]] == grades


def test_a_panel_asks_each_model_once(judge_server, monkeypatch):
    monkeypatch.delenv("AGENTLENS_JUDGE_CACHE")
    panel = build_evaluator({"llm_panel": {"judge": "tone", "models": ["openai/a", "openai:b"]}})
    panel = panel.bind(JudgeSettings(**judge_server.settings), JudgeCache())

    assert panel.estimate(RUN)["calls"] == 2
    assert [panel.evaluate(RUN).details["cached"] for _ in range(2)] == [False, True]
    assert sorted(request["model"] for request in judge_server.requests) == ["a", "b"]


@pytest.mark.parametrize(
    ("change", "same"),
    [
        *[({name: value}, True) for name, value in [("name", "n"), ("retries", 3), ("model", "openai:x")]],
        *[({name: "$output"}, False) for name in ("criteria", "template", "persona", "model")],
        *[({name: 1}, False) for name in ("min_score", "temperature")],
    ],
    ids=str,
)
def test_the_version_follows_what_can_change_a_verdict(change, same):
    params = {"criteria": "c", "model": "openai/x"}

    assert (LLMRubric(**params | change).version == LLMRubric(**params).version) == same


def test_the_model_is_resolved_at_first_use(monkeypatch):
    judge = LLMRubric("c")
    modelless = judge.version
    assert judge.evaluate(RUN).details["error"]["type"] == "judge_setup"

    monkeypatch.setenv("AGENTLENS_MODEL", "ollama:llama3:8b")

    assert judge.model_name == "ollama/llama3:8b"
    assert judge.version != modelless
